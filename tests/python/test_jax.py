"""seedbed.jax on the four CPU devices that conftest.py asks for."""

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from harness import layer, layout_of, post_plan, run, tensor, weights_of
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import seedbed
import seedbed.jax

LAYOUT = {
    "framework": "flax",
    "layers": [layer("a", "linear", 12, 24), layer("b", "linear", 24, 12, init="orthogonal")],
}
PLAN = seedbed.Plan(LAYOUT)


class Net(flax.linen.Module):
    @flax.linen.compact
    def __call__(self, x):
        return flax.linen.Dense(12, name="b")(jnp.tanh(flax.linen.Dense(24, name="a")(x)))


def mesh_of(*shape):
    return Mesh(np.reshape(jax.devices()[: np.prod(shape)], shape), ("x", "y"))


def shardings_on(mesh):
    specs = {
        "a": {"kernel": P("x", "y"), "bias": P("y")},
        "b": {"kernel": P(("y", "x")), "bias": P()},
    }
    return jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)


@jax.jit
def step(params, x):
    def loss_of(params):
        return jnp.mean((Net().apply({"params": params}, x) - x) ** 2)

    loss, gradients = jax.value_and_grad(loss_of)(params)
    return jax.tree.map(lambda p, g: p - 0.5 * g, params, gradients), loss


def losses(params):
    x = np.random.default_rng(0).standard_normal((16, 12), np.float32)
    history = []
    for _ in range(4):
        params, loss = step(params, x)
        history.append(float(loss))
    return history


@pytest.mark.parametrize("shape", [(1, 1), (2, 1), (1, 3), (4, 1), (2, 2)])
def test_each_device_holds_the_served_bytes_and_trains_alike(daemon, shape):
    url = post_plan(daemon, PLAN.text)
    shardings = shardings_on(mesh_of(*shape))
    params = seedbed.jax.init(url, seed=42, shardings=shardings)
    assert jax.tree.map(lambda array: array.sharding, params) == shardings
    for module, arrays in params.items():
        for key, array in arrays.items():
            served = run("curl", "-fs", f"{url}/tensors/{module}.{key}?seed=42")
            whole = np.frombuffer(served, np.float32).reshape(array.shape)
            for shard in array.addressable_shards:
                assert np.asarray(shard.data).tobytes() == whole[shard.index].tobytes()
    expected = losses(seedbed.jax.init(PLAN, seed=42))
    assert expected[-1] < 0.9 * expected[0]
    assert losses(params) == pytest.approx(expected, rel=1e-5)


def test_only_the_devices_boxes_are_made_and_each_once(monkeypatch):
    plan, boxes = seedbed.Plan(layout_of(tensor("w", [8, 6], "ones"))), []
    real = plan._fill
    monkeypatch.setattr(
        plan, "_fill", lambda shards, *rest: (boxes.append(shards[0][1]), real(shards, *rest))
    )
    seedbed.jax.init(plan, shardings=NamedSharding(mesh_of(2, 2), P(None, "y")))
    assert sorted(boxes) == [((0, 8), (0, 3)), ((0, 8), (3, 6))]


def test_an_abstract_model_gives_the_structure_and_the_dtypes():
    expected = weights_of(LAYOUT)["a.kernel"].astype(jnp.bfloat16)
    abstract = jax.eval_shape(Net().init, jax.random.key(0), jnp.ones(12))
    abstract = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, jnp.bfloat16), abstract)
    tree = seedbed.jax.init(PLAN, shardings=abstract)
    np.testing.assert_array_equal(tree["params"]["a"]["kernel"], expected, strict=True)
    np.testing.assert_array_equal(seedbed.jax.init(PLAN, dtype="bf16")["a"]["kernel"], expected)


def test_an_nnx_model_is_filled_through_its_state():
    class Pair(nnx.Module):
        def __init__(self):
            self.a = nnx.Linear(12, 24, rngs=nnx.Rngs(0))
            self.b = nnx.Linear(24, 12, rngs=nnx.Rngs(0))

    graph, state = nnx.split(nnx.eval_shape(Pair))
    model = nnx.merge(graph, seedbed.jax.init(PLAN, shardings=state))
    np.testing.assert_array_equal(model.b.kernel[...], PLAN.numpy("b.kernel"))


def test_a_leaf_may_stand_for_a_module_and_names_may_be_flat():
    rows = NamedSharding(mesh_of(4, 1), P("x"))
    tree = seedbed.jax.init(PLAN, shardings={"a": rows, "b.kernel": None, "b.bias": rows})
    assert tree["a"]["bias"].sharding == tree["b.bias"].sharding == rows
    np.testing.assert_array_equal(tree["b.kernel"], PLAN.numpy("b.kernel"))
    assert seedbed.jax.init(PLAN, shardings={"a": None}, partial=True).keys() == {"a"}


def test_scalars_empty_tensors_and_wide_integers():
    layout = layout_of(tensor("count", [], "ones", dtype="i64"), tensor("none", [0, 4], "zeros"))
    tree = seedbed.jax.init(layout, shardings=NamedSharding(mesh_of(2, 2), P()))
    assert (tree["count"].dtype, tree["count"].item(), tree["none"].shape) == (jnp.int32, 1, (0, 4))


@pytest.mark.parametrize(
    ("layout", "shardings", "message"),
    [
        (LAYOUT, {"a": None}, "no place for 'b.kernel', 'b.bias'"),
        (LAYOUT, {"a": None, "b": None, "c": {"kernel": None}}, "no tensor 'c.kernel'"),
        (LAYOUT, {"a.bias": jax.ShapeDtypeStruct([5], "f")}, r"'a.bias' has the shape \(5,\)"),
        (layout_of(tensor("w", [6], "ones")), NamedSharding(mesh_of(4, 1), P("x")), "shard 'w'"),
        (
            layout_of(tensor("w", [], "ones"), tensor("w.b", [], "ones")),
            None,
            "'w.b' does not nest",
        ),
    ],
)
def test_a_tree_that_does_not_fit_is_an_error(layout, shardings, message):
    with pytest.raises(seedbed.Error, match=message):
        seedbed.jax.init(layout, shardings=shardings)
