"""docs/reference/initializers.md and docs/guide/peers.md, beside PyTorch, JAX and Keras."""

import itertools
import math

import jax
import keras
import numpy as np
import pytest
import torch
import transformers
from harness import (
    array_of,
    assert_orthogonal,
    assert_refused,
    assert_same_distribution,
    constant,
    draw,
    inits_of,
    layout_of,
    normal,
    table_of,
    tensor,
    truncated,
    uniform,
)
from jax.nn import initializers as jax_init
from keras import initializers as keras_init
from scipy import special, stats
from torch.nn import init as torch_init

# No two fans are close, so that a mistaken axis shows.
TORCH_SHAPES = [[128, 512], [32, 128, 3, 5]]
JAX_SHAPES = [[512, 128], [3, 5, 128, 32]]

MODES = ["fan_in", "fan_out", "fan_avg", "fan_geo_avg"]
NAMED = list(itertools.product(["glorot", "he", "lecun"], ["uniform", "normal"]))


def init(kind, **parameters):
    return {"type": kind, **parameters}


def from_torch(fill, shape, *arguments, **options):
    torch.manual_seed(0)
    return fill(torch.empty(shape), *arguments, **options).numpy()


def from_jax(initializer, shape):
    return np.asarray(initializer(jax.random.key(0), tuple(shape)))


def from_keras(initializer, shape):
    return np.asarray(initializer(tuple(shape)))


def resolve(shape, initializer, framework="pytorch", **keys):
    return inits_of(layout_of(tensor("w", shape, initializer, **keys), framework=framework))["w"]


def assert_like(theirs, initializer, framework="pytorch", **keys):
    """Ours has their distribution, and their bounds if its plan has any."""
    shape = list(theirs.shape)
    ours = array_of(shape, initializer, framework, **keys)
    assert_same_distribution(ours, theirs)

    plan = resolve(shape, initializer, framework, **keys)
    if "low" in plan:
        for values in (ours, theirs):
            assert plan["low"] - 1e-6 <= values.min() <= values.max() <= plan["high"] + 1e-6
    # A sample comes this near to a bound, unless the bound is far out in a normal's tail.
    if "low" in plan and plan["high"] - plan["low"] < 8 * theirs.std():
        bounds = pytest.approx([plan["low"], plan["high"]], abs=0.005 * ours.std())
        assert [ours.min(), ours.max()] == bounds
        assert [theirs.min(), theirs.max()] == bounds


# Random initializers


@pytest.mark.parametrize("shape", TORCH_SHAPES, ids=str)
@pytest.mark.parametrize(
    ("call", "options", "ours"),
    [
        ("uniform_", {"a": -1, "b": 3}, uniform(-1, 3)),
        ("normal_", {"mean": 1, "std": 3}, normal(3, mean=1)),
        ("trunc_normal_", {"std": 0.02}, truncated(-2, 2, std=0.02)),
        ("trunc_normal_", {"std": 1.5}, truncated(-2, 2, std=1.5)),
        ("constant_", {"val": 0.3}, constant(0.3)),
        ("xavier_uniform_", {}, "xavier_uniform"),
        ("xavier_uniform_", {"gain": 3}, init("xavier_uniform", gain=3)),
        ("xavier_normal_", {"gain": 3}, init("xavier_normal", gain=3)),
        ("kaiming_normal_", {}, "kaiming_normal"),
        ("kaiming_normal_", {"a": 0.5}, init("kaiming_normal", slope=0.5)),
        ("kaiming_uniform_", {"mode": "fan_out"}, init("kaiming_uniform", mode="fan_out")),
        ("kaiming_uniform_", {"a": math.sqrt(5)}, init("kaiming_uniform", slope=2.2360679775)),
    ],
)
def test_like_pytorch(call, options, ours, shape):
    assert_like(from_torch(getattr(torch_init, call), shape, **options), ours)


@pytest.mark.parametrize("shape", JAX_SHAPES, ids=str)
@pytest.mark.parametrize(
    ("call", "arguments", "ours"),
    [
        ("uniform", [3], uniform(0, 3)),
        ("normal", [3], normal(3)),
        ("truncated_normal", [3], init("truncated_normal", std=3)),
        *((f"{name}_{kind}", [], f"{name}_{kind}") for name, kind in NAMED),
    ],
)
def test_like_jax(call, arguments, ours, shape):
    assert_like(from_jax(getattr(jax_init, call)(*arguments), shape), ours, "flax")


@pytest.mark.parametrize("shape", JAX_SHAPES, ids=str)
@pytest.mark.parametrize(
    ("call", "ours"),
    [
        ("RandomUniform", init("uniform", bound=0.05)),
        ("RandomNormal", normal(0.05)),
        ("TruncatedNormal", init("truncated_normal", std=0.05)),
        ("VarianceScaling", "variance_scaling"),
        *((name.title() + kind.title(), f"{name}_{kind}") for name, kind in NAMED),
    ],
)
def test_like_keras(call, ours, shape):
    assert_like(from_keras(getattr(keras_init, call)(seed=0), shape), ours, "keras")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("distribution", ["uniform", "normal", "truncated_normal"])
def test_variance_scaling_like_jax(mode, distribution):
    theirs = from_jax(jax_init.variance_scaling(3, mode, distribution), JAX_SHAPES[1])
    ours = init("variance_scaling", scale=3, mode=mode, distribution=distribution)
    assert_like(theirs, ours, "flax")


@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize(
    "distribution", ["uniform", "normal", "truncated_normal", "untruncated_normal"]
)
def test_variance_scaling_like_keras(mode, distribution):
    theirs = from_keras(keras_init.VarianceScaling(3, mode, distribution, seed=0), JAX_SHAPES[1])
    ours = init("variance_scaling", scale=3, mode=mode, distribution=distribution)
    assert_like(theirs, ours, "keras")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("glorot_uniform", uniform(-0.5, 0.5)),
        ("he_normal", normal(0.5)),
        ("narrow-normal", normal(0.01)),
        ("zeros", constant(0)),
        ("ones", constant(1)),
    ],
)
def test_matlabs_formulas(name, expected):
    assert resolve([16, 8], name, "matlab") == pytest.approx(expected)


def test_unit_forget_gate_like_keras():
    cell = keras.layers.LSTMCell(5)
    cell.build((1, 3))
    np.testing.assert_array_equal(array_of([20], "unit-forget-gate"), cell.bias.numpy())


def test_log_uniform_like_scipy():
    values = draw([1 << 16], init("log_uniform", low=1e-3, high=10))

    assert stats.kstest(values, stats.loguniform(1e-3, 10).cdf).pvalue > 1e-4
    assert [values.min(), values.max()] == pytest.approx([1e-3, 10], rel=0.002)


def test_inverse_softplus_like_mambas_step_bias():
    steps = init("log_uniform", low=0.001, high=0.1)
    torch.manual_seed(0)
    config = transformers.MambaConfig(hidden_size=8, expand=2048, num_hidden_layers=1, vocab_size=4)
    theirs = transformers.MambaModel(config).state_dict()["layers.0.mixer.dt_proj.bias"]

    ours, t = draw([16384], steps | {"inverse_softplus": True}), draw([16384], steps)

    assert_same_distribution(ours, theirs.numpy())
    np.testing.assert_allclose(ours, t + np.log(-np.expm1(-t)), rtol=1e-6)


# Gains and fans


def gain_of(**parameters):
    return resolve([1, 1], init("lecun_normal", **parameters))["std"]


@pytest.mark.parametrize("name", ["linear", "sigmoid", "tanh", "relu", "leaky_relu", "selu"])
def test_gain_is_pytorchs(name):
    assert gain_of(nonlinearity=name) == pytest.approx(torch_init.calculate_gain(name), rel=1e-12)


def test_a_slope_implies_leaky_relu():
    assert gain_of(slope=0.2) == pytest.approx(torch_init.calculate_gain("leaky_relu", 0.2))


@pytest.mark.parametrize(("name", "gate"), [("gelu", special.ndtr), ("silu", special.expit)])
def test_gain_keeps_the_second_moment(name, gate):
    second_moment = stats.norm.expect(lambda z: (z * gate(z)) ** 2)
    assert gain_of(nonlinearity=name) == pytest.approx(second_moment**-0.5, rel=1e-7)


@pytest.mark.parametrize("mode", ["fan_in", "fan_out"])
@pytest.mark.parametrize(
    "axes",
    [
        {"in_axis": 0, "out_axis": 1},
        {"in_axis": -1, "out_axis": 0},
        {"in_axis": 0, "out_axis": [1, 2]},
        {"in_axis": [0, 1], "out_axis": [-2, -1]},
        {"batch_axis": 0, "in_axis": -2},
        {"in_axis": 3, "out_axis": 1, "batch_axis": [0, 2]},
    ],
    ids=str,
)
def test_declared_axes_give_jaxs_fans(axes, mode):
    shape = [3, 5, 128, 32]
    theirs = from_jax(jax_init.variance_scaling(1, mode, "uniform", **axes), shape)

    ours = resolve(shape, init("lecun_uniform", mode=mode), "flax", **axes)

    assert ours["high"] == pytest.approx(abs(theirs).max(), rel=5e-4)


@pytest.mark.parametrize(
    ("framework", "shape", "keys", "fans"),
    [
        ("pytorch", [256, 1, 3, 3], {"groups": 256}, (9, 9)),
        ("pytorch", [1536, 512], {"blocks": 3}, (512, 512)),
        ("pytorch", [512, 8, 64], {"in_axis": 0, "out_axis": [1, 2]}, (512, 512)),
        ("pytorch", [8, 256, 512], {"batch_axis": 0}, (512, 256)),
        ("pytorch", [8, 5, 3], {"in_axis": 0, "out_axis": 1, "groups": 4}, (6, 15)),
        ("pytorch", [7], {"fan_in": 3, "fan_out": 5}, (3, 5)),
        ("keras", [3, 5, 8], {"groups": 4}, (15, 6)),
        ("matlab", [5, 8], {}, (8, 5)),
        ("matlab", [3, 5, 8], {"in_axis": 1}, (15, 24)),
    ],
)
def test_documented_fans(framework, shape, keys, fans):
    layout = layout_of(tensor("w", shape, "lecun_uniform", **keys), framework=framework)

    row = table_of(layout)["w"]

    assert (int(row["FAN IN"]), int(row["FAN OUT"])) == fans
    assert inits_of(layout)["w"]["high"] == pytest.approx(math.sqrt(3 / fans[0]))


def test_a_vector_must_declare_its_fans():
    assert_refused(layout_of(tensor("w", [8], "glorot_uniform"), framework="keras"), "fan_in")


# Matrices


@pytest.mark.parametrize("shape", [[5, 5], [3, 7], [7, 3]], ids=str)
def test_identity_equals_pytorchs_and_keras(shape):
    np.testing.assert_array_equal(array_of(shape, "identity"), from_torch(torch_init.eye_, shape))
    np.testing.assert_array_equal(
        array_of(shape, init("identity", gain=0.3), "keras"),
        from_keras(keras_init.Identity(0.3), shape),
    )


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("shape", [[6, 6, 3], [12, 3, 4], [6, 8, 2, 5], [6, 2, 3, 4, 1]], ids=str)
def test_dirac_equals_pytorchs(shape, groups):
    theirs = from_torch(torch_init.dirac_, shape, groups)
    channels_last = theirs.transpose(*range(2, len(shape)), 1, 0)

    np.testing.assert_array_equal(array_of(shape, "dirac", groups=groups), theirs)
    np.testing.assert_array_equal(
        array_of(channels_last.shape, "dirac", "flax", groups=groups), channels_last
    )


@pytest.mark.parametrize("shape", [[64, 64], [32, 96], [96, 32], [4, 4, 8, 40], [40, 2, 3, 8]])
@pytest.mark.parametrize("framework", ["pytorch", "flax", "keras"])
def test_orthogonal_like_the_frameworks(framework, shape):
    if framework == "pytorch":
        theirs, matrix = from_torch(torch_init.orthogonal_, shape, 3), (shape[0], -1)
    elif framework == "flax":
        theirs, matrix = from_jax(jax_init.orthogonal(3), shape), (-1, shape[-1])
    else:
        theirs, matrix = from_keras(keras_init.Orthogonal(3, seed=0), shape), (-1, shape[-1])

    in_axis = 1 if framework == "pytorch" else -2
    ours = array_of(shape, init("orthogonal", gain=3), framework, in_axis=in_axis)

    for values in (ours, theirs):
        assert_orthogonal(values.reshape(matrix), gain=3)
    assert_same_distribution(ours, theirs)


@pytest.mark.parametrize("shape", [[3, 8, 8], [4, 5, 4, 8], [2, 3, 4, 8, 8]], ids=str)
def test_delta_orthogonal_like_jax(shape):
    theirs = from_jax(jax_init.delta_orthogonal(3), shape)

    ours = array_of(shape, init("delta_orthogonal", gain=3), "flax")

    np.testing.assert_array_equal(ours != 0, theirs != 0)
    for values in (ours, theirs):
        assert_orthogonal(values.reshape(-1, *shape[-2:]).sum(axis=0), gain=3)


def test_delta_orthogonal_takes_more_inputs_than_outputs():
    values = array_of([4, 8, 4, 3], "delta_orthogonal")

    assert_orthogonal(values[:, :, 1, 1])
    assert np.count_nonzero(values) == 4 * 8


@pytest.mark.parametrize(
    ("framework", "shape", "keys", "axis"),
    [
        ("pytorch", [24, 8], {"blocks": 3}, 0),
        ("keras", [8, 24], {"blocks": 3}, 1),
        ("pytorch", [24, 2, 3], {"groups": 3}, 0),
        ("flax", [3, 2, 24], {"groups": 3}, 2),
        ("pytorch", [24, 2, 3], {"groups": 3, "in_axis": 0, "out_axis": 1}, 0),
        ("pytorch", [3, 8, 8], {"batch_axis": 0}, 0),
        ("flax", [3, 8, 8], {"batch_axis": 0}, 0),
    ],
)
def test_each_block_group_and_batch_is_its_own_orthogonal_matrix(framework, shape, keys, axis):
    pieces = np.split(array_of(shape, "orthogonal", framework, **keys), 3, axis)

    for piece in pieces:
        assert_orthogonal(np.moveaxis(piece, axis, 0).reshape(8, -1))
    assert len({piece.tobytes() for piece in pieces}) == 3


def test_each_part_is_its_own_orthogonal_matrix():
    parts = [{"slice": box, "init": "orthogonal"} for box in ("1:5,2:8", "6:10,2:8")]

    values = array_of([10, 9], "zeros", parts=parts)

    assert_orthogonal(values[1:5, 2:8])
    assert_orthogonal(values[6:10, 2:8])
    assert (values[1:5, 2:8] != values[6:10, 2:8]).all()
    assert np.count_nonzero(values) == 2 * 4 * 6


# Sparse


@pytest.mark.parametrize("sparsity", [0, 0.07, 0.333, 0.9])
def test_sparse_like_pytorch(sparsity):
    theirs = from_torch(torch_init.sparse_, [100, 400], sparsity, std=3)

    ours = array_of([100, 400], init("sparse", sparsity=sparsity, std=3))

    np.testing.assert_array_equal((ours == 0).sum(axis=0), (theirs == 0).sum(axis=0))
    assert_same_distribution(ours[ours != 0], theirs[theirs != 0])
    assert_same_distribution((ours == 0).sum(axis=1), (theirs == 0).sum(axis=1))


def test_inexact_sparse_masks_a_kernel_by_independent_draws():
    shape = TORCH_SHAPES[1]

    values = array_of(shape, init("sparse", sparsity=0.3, exact=False, init="kaiming_normal"))

    kept = values != 0
    np.testing.assert_array_equal(values[kept], array_of(shape, "kaiming_normal")[kept])
    binomial = np.random.default_rng(0).binomial(shape[0], 0.7, shape[1:])
    assert_same_distribution(kept.sum(axis=0), binomial)


# Slices


@pytest.mark.parametrize(
    ("shape", "initializer"),
    [
        ([12, 9], init("data", values=list(range(108)))),
        ([12, 9], uniform(-1, 2)),
        ([12, 9], init("truncated_normal", std=1)),
        ([12, 9], init("log_uniform", low=0.001, high=0.1, inverse_softplus=True)),
        ([12, 9], "xavier_uniform"),
        ([12, 9, 3, 2], "kaiming_normal"),
        ([12, 9], "identity"),
        ([12, 9, 3], "dirac"),
        ([150, 70], "orthogonal"),
        ([70, 150], "orthogonal"),
        ([12, 9, 3, 2], "orthogonal"),
        ([12, 9, 3], "delta_orthogonal"),
        ([12, 9], init("sparse", sparsity=0.4)),
        ([12, 9, 3], init("sparse", sparsity=0.4, exact=False)),
        ([12, 1], "unit_forget_gate"),
    ],
)
def test_a_slice_is_that_part_of_the_whole(shape, initializer):
    whole = array_of(shape, initializer)
    random = np.random.default_rng(0)

    for _ in range(12):
        axes = random.integers(1, len(shape) + 1)
        edges = [sorted(random.choice(size + 1, 2, replace=False)) for size in shape[:axes]]
        box = ",".join(f"{start}:{stop}" for start, stop in edges)
        expected = whole[tuple(itertools.starmap(slice, edges))].ravel()
        np.testing.assert_array_equal(
            draw(shape, initializer, tensor="w", slice=box), expected, box
        )
