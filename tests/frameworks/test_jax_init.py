"""seedbed.jax on the four CPU devices that conftest.py asks for."""

import socket
import subprocess
import sys

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from harness import constant, layer, layout_of, post_plan, run, tensor, weights_of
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
        plan,
        "_fill",
        lambda shards, *rest: (boxes.extend(s[1] for s in shards), real(shards, *rest)),
    )
    seedbed.jax.init(plan, shardings=NamedSharding(mesh_of(2, 2), P(None, "y")))
    assert sorted(boxes) == [((0, 8), (0, 3)), ((0, 8), (3, 6))]


def test_arrays_are_the_same_in_batches_of_any_size(monkeypatch):
    for size in (1, 1300, 1 << 20):
        monkeypatch.setattr("seedbed.jax._init._BATCH_BYTES", size)
        tree = seedbed.jax.init(PLAN, shardings=dict.fromkeys(PLAN))
        for name, array in tree.items():
            np.testing.assert_array_equal(array, PLAN.numpy(name), strict=True)


def test_nested_dicts_keep_the_plans_order():
    tree = seedbed.jax.init(layout_of(*(tensor(f"layers.{i}", [], "ones") for i in (2, 10, 1))))
    assert list(tree["layers"]) == ["2", "10", "1"]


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
        (LAYOUT, {"a": None, "c": {"kernel": None}}, "no tensor 'c.kernel'"),
        (LAYOUT, {"a": None, "b": None, "c": P()}, "no tensor 'c'"),
        (LAYOUT, {"x": {"a": None}, "y": {"a": None}}, "'x.a' and 'y.a' would both get"),
        (LAYOUT, {"a.bias": jax.ShapeDtypeStruct([5], "f")}, r"'a.bias' has the shape \(5,\)"),
        (layout_of(tensor("w", [1], constant(2**40), dtype="i64")), None, "i32"),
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


def test_specs_and_abstract_shardings_mean_the_current_mesh():
    mesh = jax.make_mesh((2, 2), ("x", "y"), (jax.sharding.AxisType.Explicit,) * 2)
    specs = {"a": P("y"), "b": {"kernel": P("x", "y"), "bias": P()}}
    with jax.set_mesh(mesh):
        tree = seedbed.jax.init(PLAN, shardings=specs)
        again = seedbed.jax.init(PLAN, shardings=jax.eval_shape(lambda it: it, tree))
    for kernel in (tree["b"]["kernel"], again["b"]["kernel"]):
        assert kernel.sharding == NamedSharding(mesh, P("x", "y"))
        np.testing.assert_array_equal(kernel, PLAN.numpy("b.kernel"))
    with pytest.raises(seedbed.Error, match=r"'a\.kernel'.*set_mesh"):
        seedbed.jax.init(PLAN, shardings=specs)


def test_flaxs_collection_may_lead_a_prefix_or_a_flat_key():
    expected = {"params": seedbed.jax.init(PLAN)}
    tree = seedbed.jax.init(PLAN, shardings={"params": None})
    jax.tree.map(np.testing.assert_array_equal, tree, expected)
    for separator in (None, "."):
        flat = flax.traverse_util.flatten_dict(expected, sep=separator)
        tree = seedbed.jax.init(PLAN, shardings=dict.fromkeys(flat))
        jax.tree.map(np.testing.assert_array_equal, tree, flat)


PROCESS = """
import sys, jax, numpy as np, seedbed.jax
address, rank, plan = sys.argv[1], int(sys.argv[2]), seedbed.Plan(sys.argv[3])
jax.config.update("jax_cpu_collectives_implementation", None)  # so that any collective fails
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
everywhere, first = (jax.sharding.Mesh(jax.devices()[:count], "x") for count in (8, 4))
shardings = {"a": jax.NamedSharding(first, jax.P("x")), "b.bias": None}
shardings["b.kernel"] = jax.NamedSharding(everywhere, jax.P("x"))
tree = seedbed.jax.init(plan, 42, shardings)
for name, array in {"a.kernel": tree["a"]["kernel"], "b.kernel": tree["b.kernel"]}.items():
    for shard in array.addressable_shards:
        np.testing.assert_array_equal(shard.data, plan.numpy(name, 42)[shard.index])
        print(name, shard.index[0].start)
"""


def test_two_processes_make_their_own_boxes_and_one_may_have_none():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    commands = ([sys.executable, "-c", PROCESS, address, rank, PLAN.text] for rank in "01")
    processes = [subprocess.Popen(each, stdout=subprocess.PIPE, text=True) for each in commands]
    try:
        first, second = (each.communicate(timeout=120)[0].splitlines() for each in processes)
    finally:
        for each in processes:
            each.kill()
    assert [each.returncode for each in processes] == [0, 0]
    assert first == [f"{module}.kernel {row}" for module in "ab" for row in (0, 3, 6, 9)]
    assert second == [f"b.kernel {row}" for row in (12, 15, 18, 21)]
