"""seedbed.jax.trace, beside what the same functions give when JAX really runs them."""

import random

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from harness import assert_orthogonal, assert_same_distribution, layer
from jax.nn import initializers
from jax.random import bernoulli, normal, split, truncated_normal, uniform

import seedbed
import seedbed.jax

KEY = jax.random.key(1)


def seeded(init, seed=42):
    return seedbed.jax.init(seedbed.jax.trace(init), seed, eqx.filter_eval_shape(init, KEY))


def arrays_of(tree):
    leaves = jax.tree.leaves_with_path(eqx.filter(tree, eqx.is_inexact_array))
    return {jax.tree_util.keystr(path): leaf for path, leaf in leaves}


def assert_like_jax(init):
    ours, theirs = arrays_of(seeded(init)), arrays_of(init(KEY))
    other = arrays_of(seeded(init, 43))
    assert ours.keys() == theirs.keys()
    for name, values in theirs.items():
        assert ours[name].dtype == values.dtype
        for part in (np.real, np.imag):
            assert_same_distribution(part(ours[name]), part(values), name)
        assert len(np.unique(values)) == 1 or (ours[name] != other[name]).any(), name


SHAPE = (3, 40, 50)


def of_two(make):
    return lambda key: make(*split(key))


ONE_ARRAY = {
    "lecun": lambda key: initializers.lecun_normal()(key, SHAPE),
    "he, in bf16": lambda key: initializers.he_uniform()(key, SHAPE).astype(jnp.bfloat16),
    "window": lambda key: 1 - truncated_normal(key, -0.5, jnp.inf, SHAPE) / 4,
    "bounds": lambda key: uniform(key, SHAPE, minval=2, maxval=5),
    "log of a uniform": lambda key: jnp.log(uniform(key, SHAPE, minval=1, maxval=16)),
    "clipped": lambda key: jnp.clip(normal(key, SHAPE), -1, 0.5),
    "mask": lambda key: bernoulli(key, 0.3, SHAPE).astype(jnp.float32),
    "a mask times a draw": of_two(lambda a, b: bernoulli(a, 0.2, SHAPE) * normal(b, SHAPE) / 3),
    "a draw where a mask": of_two(
        lambda a, b: jnp.where(uniform(a, SHAPE) >= 0.2, 0, uniform(b, SHAPE, jnp.bfloat16) + 1)
    ),
    "a scaled mask for each layer": lambda key: jax.vmap(
        of_two(lambda a, b: normal(b, SHAPE) * (~bernoulli(a, 0.25, SHAPE) / 0.75))
    )(split(key)),
    "two values": lambda key: jnp.where(bernoulli(key, 0.3, SHAPE), -0.1, 0.7),
    "signs": lambda key: jax.random.rademacher(key, SHAPE, jnp.float32),
    "a triangle": lambda key: jnp.tril(normal(key, SHAPE)),
    "a fixed mask": lambda key: normal(key, (90, 90)) * (1 - jnp.eye(90)),
    "near the identity": lambda key: jnp.eye(90) + normal(key, (90, 90)) / 100,
    "exponential": lambda key: jax.random.exponential(key, SHAPE),
    "gumbel": lambda key: jax.random.gumbel(key, SHAPE),
    "powers": lambda key: (10 ** uniform(key, SHAPE, minval=-1)) ** 0.5,
    "a recurrent unit's decay": lambda key: jnp.log(-0.5 * jnp.log(uniform(key, SHAPE))),
    "complex": lambda key: initializers.normal(0.1)(key, SHAPE, jnp.complex64),
    "complex, in Equinox": lambda key: eqx.nn.Linear(80, 80, dtype=jnp.complex64, key=key).weight,
    "complex, from unlike parts": of_two(
        lambda a, b: jax.lax.complex(uniform(a, SHAPE), normal(b, SHAPE)).conj().T * 2j + 1
    ),
    "complex, with one part drawn": lambda key: -0.5 + 1j * uniform(key, SHAPE),
    "complex, with a mask for each part": of_two(
        lambda a, b: bernoulli(a, 0.3, SHAPE) * 1.0 + 1j * bernoulli(b, 0.3, SHAPE)
    ),
    "complex, with nothing left of the draw": lambda key: normal(key, SHAPE) * 0j + (2 + 2j),
    "step bias": lambda key: (
        (dt := jnp.exp(uniform(key, SHAPE) * 4 - 7)) + jnp.log(-jnp.expm1(-dt))
    ),
    "a window in bf16": lambda key: truncated_normal(key, -2, 2, (500,), jnp.bfloat16),
    "bounds for each row": lambda key: uniform(key, SHAPE, maxval=jnp.arange(1.0, 41)[:, None]),
    "padding row": lambda key: normal(key, SHAPE).at[0].set(0),
    "a scale for each layer": lambda key: jax.vmap(lambda k, std: normal(k, SHAPE[1:]) * std)(
        split(key, 3), jnp.array([1.0, 2.0, 4.0])
    ),
    "a raw key": lambda key: normal(split(jax.random.key_data(key))[1], SHAPE),
    "a key of its own": lambda _: normal(jax.random.PRNGKey(0), SHAPE),
    "another generator": lambda _: normal(split(jax.random.key(0, impl="rbg"))[0], SHAPE),
    "a loop": lambda key: jax.lax.fori_loop(
        0,
        3,
        lambda i, w: w.at[i].set(normal(jax.random.fold_in(key, i), SHAPE[1:])),
        jnp.ones(SHAPE),
    ),
}


@pytest.mark.parametrize("name", ONE_ARRAY)
def test_an_array_has_jaxs_distribution(name):
    assert_like_jax(lambda key: {"w": ONE_ARRAY[name](key)})


def initializer(name, dtype):
    arguments = {"constant": [0.3], "variance_scaling": [2, "fan_geo_avg", "normal"]}.get(name, [])
    found = getattr(initializers, name)
    function = found if name in ("zeros", "ones") else found(*arguments)
    return lambda key: {"w": function(key, SHAPE, dtype)}


@pytest.mark.parametrize("name", [name for name in dir(initializers) if name[0].islower()])
def test_each_of_jaxs_initializers_is_right_or_refused(name):
    assert_like_jax(initializer(name, jnp.float32))
    if name in ("constant", "normal", "ones", "variance_scaling", "zeros"):
        assert_like_jax(initializer(name, jnp.complex64))
    elif name not in ("uniform", "truncated_normal"):  # which JAX refuses
        with pytest.raises(seedbed.Error, match="cannot plan 'w'"):
            seedbed.jax.trace(initializer(name, jnp.complex64))


def test_a_map_never_meets_the_end_that_a_uniform_leaves_out():
    plan = seedbed.jax.trace(lambda key: [jnp.floor(4 * uniform(key, (9999,), jnp.bfloat16))])

    assert np.unique(plan.numpy("0", dtype="f32")).tolist() == [0, 1, 2, 3]


def test_what_is_not_random_is_exact():
    def init(_):
        table, counts = jnp.sin(jnp.arange(12.0).reshape(3, 4)), jnp.arange(-3, 9).reshape(3, 4)
        mask = jnp.where(jnp.tri(3, dtype=bool), 0, -jnp.inf)
        return [
            *(table, mask, jnp.eye(3, 5) * 2, -jnp.eye(2), jnp.zeros((0, 2)), table * (1 + 2j)),
            *(counts // 2, (table * 1e10).astype(int), counts.astype(jnp.uint8) * 99 ^ 5),
            *(jnp.sqrt(abs(table)).astype(jnp.bfloat16) * 3, (table < 0) | ~(counts != 2)),
        ]

    for ours, theirs in zip(seeded(init), init(KEY), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("is_partitionable", [False, True])
def test_keys_are_jaxs_own(is_wide, is_partitionable):
    def init(_):
        keys = split(jax.random.key(-(5 << 32) - 7 if is_wide else -7), (2, 3))
        return [jax.vmap(jax.vmap(jax.random.fold_in), (0, None))(keys, jnp.array([0, 9, -1]))]

    with jax.enable_x64(is_wide), jax.threefry_partitionable(is_partitionable):
        plan, expected = seedbed.jax.trace(init), jax.random.key_data(init(KEY)[0])

    np.testing.assert_array_equal(plan.numpy(*plan.unsaved), expected, strict=True)


def test_orthogonal_matrices_stay_orthogonal():
    def init(key):
        a, b, c, d = split(key, 4)
        return {
            "conv": initializers.orthogonal(2)(a, (3, 3, 4, 8)),
            "first": initializers.orthogonal(column_axis=0)(b, (5, 2, 6)),
            "stack": jax.vmap(lambda k: initializers.orthogonal()(k, (6, 4)))(split(c, 3)),
            "delta": initializers.delta_orthogonal()(d, (3, 4, 6)),
        }

    tree = seeded(init)

    assert_orthogonal(tree["conv"].reshape(-1, 8), gain=2)
    for matrix in (tree["first"].reshape(5, -1), *tree["stack"], tree["delta"][1]):
        assert_orthogonal(matrix)
    assert len(np.unique(tree["stack"])) == tree["stack"].size
    assert not tree["delta"][::2].any()


# Relations


def program_of(seed):
    """Draws, some of which share keys, and then moves and scalings by powers of two."""

    def init(key):
        pick, keys = random.Random(seed), split(key, 4)
        arrays = [
            normal(keys[pick.randrange(4)], pick.choice([(4, 6), (6, 4), (2, 6)])) for _ in "abc"
        ]
        moves = [
            lambda x: x.T,
            lambda x: x[::-1],
            lambda x: x[:, ::2],
            lambda x: x[len(x) // 2 :],
            lambda x: x.reshape(x.shape[::-1]),
            lambda x: x * pick.choice([2, -0.5]),
            lambda x: x * 2.0 ** jnp.arange(len(x))[:, None],
            lambda x: jnp.tile(x, (1, 2)),
            lambda x: jnp.pad(x, ((1, 0), (0, 2))),
            lambda x: x.at[0].set(x[-1]),
            lambda x: jnp.where(jnp.tri(*x.shape, dtype=bool), x, -x[::-1]),
            lambda x: (x[::-1] * 2j + x).conj().T.imag,
            lambda x: x.at[:, :1].multiply(4),
            lambda x: jnp.concatenate([x, normal(keys[pick.randrange(4)], x.shape)], 1),
            lambda x: jax.lax.scan(lambda c, row: (row, c), x[0], x, reverse=True)[1],
        ]
        for _ in range(5):
            arrays.append(pick.choice(moves)(pick.choice(arrays)))
        return pick.sample(arrays, 4)

    return init


def relations(arrays):
    """For each element, the first one that it is a multiple of, and the factor."""
    values = np.concatenate([np.ravel(each) for each in arrays])
    _, firsts, groups = np.unique(abs(np.frexp(values)[0]), return_index=True, return_inverse=True)
    first = firsts[groups]
    return first.tolist(), (values / np.where(values == 0, 1, values[first])).tolist()


@pytest.mark.parametrize("seed", range(25))
def test_a_random_program_keeps_every_relation_and_adds_none(seed):
    init = program_of(seed)

    assert relations(seeded(init)) == relations(jax.jit(init)(KEY))


@pytest.mark.parametrize("axes", [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_each_key_under_nested_vmaps_fills_its_own_place(axes):
    def init(key):
        keys = split(key, (2, 2, 2))
        stack = jax.vmap(jax.vmap(jax.vmap(lambda k: normal(k, (3,))), axes[0]), axes[1])(keys)
        return [stack, *(normal(each, (3,)) for each in keys.ravel())]

    assert relations(seeded(init)) == relations(jax.jit(init)(KEY))


def test_complex_copies_and_a_kept_mask():
    def init(key):
        w = normal(key, (3, 4), jnp.complex64)
        return w, w.T, w.imag, bernoulli(key, 0.25, (9999,))

    w, turned, imag, mask = seeded(init)

    np.testing.assert_array_equal(turned, w.T, strict=True)
    np.testing.assert_array_equal(imag, w.imag, strict=True)
    assert (mask.dtype, mask.mean()) == (bool, pytest.approx(0.25, abs=0.03))


def test_a_copy_leaves_its_source_as_it_would_be_alone():
    def init(key):
        return {"online": normal(key, (8, 4)), "target": normal(key, (8, 4))}

    tree, alone = seeded(init), seeded(lambda key: {"online": normal(key, (8, 4))})

    np.testing.assert_array_equal(tree["online"], alone["online"])
    np.testing.assert_array_equal(tree["target"], alone["online"])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda key: (w := normal(key, (4,))) / jnp.linalg.norm(w), "reduce_sum"),
        (lambda key: normal(key, (4,)) + normal(split(key)[0], (4,)), "two random arrays"),
        (lambda key: jnp.stack([normal(key, (4,)), uniform(key, (4,))]), "split the key"),
        (of_two(lambda a, b: normal(a, (4,)) * normal(b, (4,))), "two random arrays"),
        (of_two(lambda a, b: bernoulli(a, 0.5, (4, 1)) * normal(b, (4, 4))), "nothing else"),
        (of_two(lambda a, b: jnp.stack([m := bernoulli(a), m * normal(b)])), "nothing else"),
        (lambda key: (w := uniform(key, (4,))) * (w > 0.5), "nothing else"),
        (lambda key: jnp.where(bernoulli(key), 1, normal(split(key)[0])), "a random choice"),
        (lambda key: normal(key, (4,), jnp.complex64) * (1 + 1j), "two random arrays"),
        (lambda key: jnp.exp(1j * uniform(key, (4,))), "`exp` of complex"),
        (lambda key: truncated_normal(key, -jnp.arange(1, 4), 2), "two plain numbers"),
        (lambda key: normal(key, (1 << 15,)) * jnp.arange(1 << 15), "pieces"),
        (lambda _: jnp.arange((1 << 24) + 1), "literal values"),
        (lambda key: jax.random.gamma(key, 2.0, (4,)), "not made from a uniform"),
        (lambda key: jax.random.permutation(key, 4), "not made from a uniform"),
        (lambda key: jax.random.key_data(key) / 7, "of a key"),
        (lambda key: jax.lax.cond(normal(key) > 0, lambda: 1.0, lambda: 2.0), "random"),
    ],
)
def test_what_a_plan_cannot_say_is_refused(make, cause):
    with pytest.raises(seedbed.Error, match=f"cannot plan 'w'.*{cause}"):
        seedbed.jax.trace(lambda key: {"fine": jnp.ones(2), "w": make(key)})


def test_numpys_generator_is_refused():
    with pytest.raises(seedbed.Error, match="NumPy"):
        seedbed.jax.trace(lambda _: {"w": jnp.asarray(np.random.normal(size=3))})
    with pytest.raises(seedbed.Error, match="other numbers for the same key"):
        seedbed.jax.trace(lambda key: [normal(key), np.random.default_rng().normal(size=3)])


def test_a_model_that_was_built_beforehand_is_refused():
    model = nnx.Linear(4, 4, rngs=nnx.Rngs(0))

    with pytest.raises(seedbed.Error, match="build the model inside init"):
        seedbed.jax.trace(lambda _: nnx.state(model))


# Libraries


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        x += nn.MultiHeadDotProductAttention(4)(nn.LayerNorm()(x))
        init = nn.with_partitioning(initializers.normal(0.02), (None, "model"))
        return x + nn.Dense(32, kernel_init=init)(x), None


class Scanned(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Conv(32, (3,))(nn.Embed(50, 32)(tokens))
        x = nn.RNN(nn.LSTMCell(32))(nn.BatchNorm(use_running_average=False)(x))
        layers = nn.scan(
            nn.remat(Block),
            variable_axes={"params": 1},
            split_rngs={"params": True},
            length=3,
            metadata_params={nn.PARTITION_NAME: None},
        )
        return layers(name="layers")(x, None)[0]


def test_linen_with_scanned_layers():
    def init(key):
        return Scanned().init(key, jnp.ones((1, 5), int))

    assert_like_jax(jax.jit(init))
    plan = seedbed.jax.trace(init)
    layers = plan.numpy("params.layers.Dense_0.kernel").swapaxes(0, 1)
    assert len(np.unique(layers, axis=0)) == 3
    assert '"source"' not in plan.text


def test_a_dense_layer_gets_the_weights_of_its_layout():
    plan = seedbed.jax.trace(lambda key: {"fc": nn.Dense(8).init(key, jnp.ones(64))["params"]})
    layout = seedbed.Plan({"framework": "flax", "layers": [layer("fc", "linear", 64, 8)]})

    np.testing.assert_allclose(plan.numpy("fc.kernel"), layout.numpy("fc.kernel"), atol=1e-6)


class Stacked(nnx.Module):
    def __init__(self, rngs):
        @nnx.split_rngs(splits=3)
        @nnx.vmap
        def layers(rngs):
            return nnx.Linear(32, 32, rngs=rngs)

        self.layers = layers(rngs)
        self.embed = nnx.Embed(50, 32, rngs=rngs)
        self.first, self.second = nnx.Dropout(0.5, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)


def test_nnx_with_generator_state():
    def init(key):
        return nnx.state(Stacked(nnx.Rngs(key)))

    def masks(seed):
        model = nnx.merge(nnx.graphdef(Stacked(nnx.Rngs(0))), seeded(init, seed))
        return [each(jnp.ones(64)).tobytes() for each in (model.first, model.second)]

    assert_like_jax(init)
    assert masks(1) == masks(1)
    assert len({*masks(1), *masks(2), *masks(1 + 2**32)}) == 6


def test_nothing_is_compiled(caplog):
    def init(key):
        linen = Scanned().init(key, jnp.ones((1, 5), int))
        return linen, nnx.state(Stacked(nnx.Rngs(0))), eqx.nn.Linear(4, 4, key=key)

    jax.clear_caches()
    with jax.log_compiles():
        seedbed.jax.init(seedbed.jax.trace(init))
        assert "Compiling" not in caplog.text
        jnp.ones(3)
        assert "Compiling" in caplog.text


def test_equinox_with_functions_and_empty_places():
    def init(key):
        a, b, c = split(key, 3)
        mlp = eqx.nn.MLP(32, 32, 64, 2, use_final_bias=False, key=a)
        return mlp, eqx.nn.GRUCell(32, 32, key=b), eqx.nn.MultiheadAttention(2, 32, key=c)

    assert_like_jax(init)
    mlp = seeded(init)[0]
    assert mlp.layers[-1].bias is None
    assert mlp(jnp.ones(32)).shape == (32,)


def test_a_model_too_large_to_make_is_traced_and_sharded_ones_too():
    mesh = jax.make_mesh((4,), ("x",), (jax.sharding.AxisType.Explicit,))

    def init(key):
        rows = jax.P("x")
        return {
            "huge": jax.vmap(lambda k: normal(k, (1 << 18, 1 << 18)))(split(key, 64)) * 0.02,
            "zeros": jnp.zeros((1 << 20, 1 << 20), jnp.bfloat16, out_sharding=rows) + 1,
            "rows": normal(key, (8, 4), out_sharding=rows) / 2,
        }

    with jax.set_mesh(mesh):
        plan = seedbed.jax.trace(init)

    assert plan.numpy("huge", slice="63,5,:9999").std() == pytest.approx(0.02, rel=0.05)
    assert plan.numpy("zeros", slice="7,7") == 1
    assert plan["rows"].shape == (8, 4)
