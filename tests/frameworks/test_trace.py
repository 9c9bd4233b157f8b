"""What `trace` and `build` make of each thing that a constructor may do."""

import contextlib
import copy
import ctypes
import functools
import gc
import io
import math
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from harness import assert_orthogonal, close_to, code_blocks, constant, normal, truncated, uniform
from replay import assert_replays, reachable
from torch import nn
from torch.nn.init import orthogonal_
from torch.nn.utils import parametrizations
from trace_checks import (
    SEED,
    assert_equal_models,
    checked_build,
    computed_in,
    entries_of,
    holder,
    same_bits,
)

import seedbed
from seedbed.torch import build, init_, trace

N = 64


def empty():
    return torch.empty(N, N)


def changed(tensor, change):
    change(tensor)
    return tensor


def entry_for(make_tensor):
    return entries_of(trace(lambda: holder(w=make_tensor())))["w"]


def through_erfinv(std, bound):
    edge = math.erf(bound / std / math.sqrt(2))
    return empty().uniform_(-edge, edge).erfinv_().mul_(std * math.sqrt(2)).clamp_(-bound, bound)


def row_by_row(count=1100):
    weight = torch.empty(count, 4)
    for row in weight:
        row.copy_(torch.randn(4) * 2)
    return weight


def long_chain():
    weight = torch.randn(N, N)
    for _ in range(1100):
        weight = -weight
    return weight


# Distributions


DESCRIBED = {
    "scaled": (lambda: 1 - torch.randn(N, N) / 4, normal(0.25, 1)),
    "flipped": (lambda: torch.rand(N, N) * -2, uniform(-2, 0)),
    "by a tensor": (lambda: torch.randn(N, N) * torch.tensor(0.5), normal(0.5)),
    "added to zeros": (lambda: torch.zeros(N, N).add_(torch.randn(N, N), alpha=3), normal(3)),
    "tensor mean": (lambda: torch.normal(torch.ones(N, N), 2.0), normal(2, 1)),
    "out": (lambda: torch.rand(N, N, out=empty()), uniform(0, 1)),
    "legacy": (lambda: torch.Tensor(N, N).normal_(), normal()),
    "legacy typed": (lambda: torch.FloatTensor(N, N).uniform_(2, 3), uniform(2, 3)),
    "resized": (lambda: torch.Tensor().resize_(N, N).normal_(), normal()),
    "transposed": (lambda: torch.randn(N, 2 * N).t().contiguous(), normal()),
    "strided": (lambda: torch.randn(N, 2 * N)[:, ::2].clone(), normal()),
    "halved": (lambda: torch.randn(N, N).half().float(), normal()),
    "erfinv": (lambda: through_erfinv(0.5, 1), truncated(-1, 1, 0.5)),
    "truncated": (lambda: nn.init.trunc_normal_(empty(), a=1, b=3), truncated(1, 3)),
    "row by row": (row_by_row, normal(2)),
    "stacked": (lambda: torch.stack([torch.rand(4) for _ in range(1100)]), uniform(0, 1)),
    "long chain": (long_chain, normal()),
    "read and kept": (lambda: changed(torch.randn(N, N), torch.sum), normal()),
    "no width": (lambda: empty().uniform_(2, 2), constant(2)),
    "minus infinity": (lambda: torch.full((N,), -math.inf), constant("-inf")),
}


@pytest.mark.parametrize("name", DESCRIBED)
def test_described(name):
    make_tensor, init = DESCRIBED[name]
    entry = entry_for(make_tensor)
    assert [entry["init"], *(part["init"] for part in entry.get("parts", ()))] == [close_to(init)]


def test_gates_keep_their_own_initializers():
    def make():
        lstm = nn.LSTM(N, N)
        for gate in lstm.weight_hh_l0.chunk(4):
            orthogonal_(gate, 2)  # imported before the trace
        nn.init.zeros_(lstm.bias_ih_l0)
        lstm.bias_ih_l0.data[N : 2 * N] = 1
        return lstm

    model, _ = checked_build(make)
    for gate in model.weight_hh_l0.detach().chunk(4):
        assert_orthogonal(gate, 2)


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_orthogonal_survives_transposing_and_negation(shape):
    model = build(lambda: holder(w=-orthogonal_(torch.empty(shape), 3).t().contiguous()), SEED)
    assert_orthogonal(model.w.detach(), 3)


def test_sparse_has_its_zeros_in_each_column():
    def make():
        weight = torch.ones(30, 8)
        nn.init.sparse_(weight[10:], 0.25)
        return holder(w=weight)

    assert (build(make, SEED).w == 0).sum(0).tolist() == [5] * 8


def test_chunks_of_one_draw_are_not_copies():
    def make():
        return holder(**{f"w{i}": w.clone() for i, w in enumerate(torch.randn(9, 4).chunk(3))})

    assert [entry["init"] for entry in entries_of(trace(make)).values()] == [normal()] * 3


# Fixed numbers


def pickled(tensor):
    return pickle.loads(pickle.dumps(tensor))


def saved(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    return torch.load(io.BytesIO(file.getvalue()))


def written_by_numpy():
    weight = empty()
    array = weight.numpy()
    weight.fill_(2)
    array[3] += array[4]
    return weight


def read_by_numpy():
    array = np.zeros((N, N), np.float32)
    torch.from_numpy(array).fill_(2)
    return torch.tensor(array + 1)


def floats_at(address):
    return np.ctypeslib.as_array((ctypes.c_float * (N * N)).from_address(address)).reshape(N, N)


def through_a_pointer(address_of):
    weight = big(2.0)
    array = floats_at(address_of(weight))
    array[5] += 1
    doubled = weight * 2
    weight.fill_(7)
    array[9, 3] += 1
    return torch.stack([weight, doubled])


def elsewhere(function, *arguments):
    """As compiled code would, which no mode sees."""
    with ThreadPoolExecutor() as pool:
        return pool.submit(function, *arguments).result()


def source_changed_later():
    source = torch.full((N, N), 2.0)
    source[0] = 5
    doubled = source * 2
    source.add_(1)
    source.sum()
    source[1] = 9
    return doubled @ source


def rows_from_themselves():
    weight = torch.ones(N, N)
    weight[:, 0] = 2
    for row in range(N):
        weight[row] = weight[row] * row
    return weight.cumsum(0)


def big(number):
    """Too large to be written at once."""
    return torch.full((N, N), number)


FIXED = {
    "sinusoids": lambda: (torch.arange(N)[:, None] * 0.9 ** torch.arange(N)).sin(),
    "mask": lambda: big(-math.inf).triu(1),
    "negative zeros": lambda: -torch.eye(N),
    "scaled identity": lambda: torch.eye(N).mul_(0.1).half().float() * 3,
    "dirac": lambda: nn.init.dirac_(torch.empty(8, 3, 3, 4), groups=2),
    "widened": lambda: torch.empty(N, N, dtype=torch.float64).fill_(big(0.1)[0, 0]),
    "f64": lambda: torch.full((N,), 0.1, dtype=torch.float64),
    "bf16": lambda: big(0.1).bfloat16() * 3,
    "large integers": lambda: torch.tensor([2**62 + 1, -(2**62) - 1]),
    "a large integer": lambda: torch.full((N, N), 2**62 + 1),
    "truncated to integers": lambda: torch.full((N, N), 2.7, dtype=torch.int32) / 4,
    "booleans": lambda: changed(torch.zeros(N, N, dtype=torch.bool), lambda w: w[3].fill_(2)),
    "punned": lambda: big(1.5).view(torch.int32),
    "written punned": lambda: changed(big(1.0), lambda w: w.view(torch.int16)[0].fill_(77)),
    "imaginary parts": lambda: torch.full((N, N), 1 + 2j).conj().imag.clone(),
    "diagonal": lambda: big(3.0).fill_diagonal_(1),
    "indexed": lambda: big(3.0).index_fill_(0, torch.tensor([1, 5]), 7),
    "out": lambda: torch.add(big(1.0), big(2.0), out=torch.empty(0)),
    "shrunk": lambda: big(2.0).resize_(5),
    "grown": lambda: changed(torch.ones(4).resize_(8), lambda w: w[4:].zero_()),
    "a list of tensors": lambda: torch.tensor([big(2.0)[0, 0], big(3.0)[1, 1]]),
    "a legacy list": lambda: torch.Tensor([big(2.0)[0, 0], big(3.0)[1, 1]]),
    "a list of indices": lambda: torch.arange(9)[[big(2)[0, 0], big(3)[1, 1]],],
    "tolist": lambda: torch.tensor(big(2.0).tolist()),
    "printed": lambda: torch.tensor(list(repr(big(2.0)).encode())),
    "apply_": lambda: big(2.0).apply_(lambda x: x + 1),
    "dlpack": lambda: torch.tensor(np.from_dlpack(big(2.0))),
    "pickled": lambda: pickled(big(2.0)),
    "saved": lambda: saved(big(2.0)),
    "deep copy": lambda: copy.deepcopy(big(2.0)),
    "shared memory": lambda: big(2.0).share_memory_(),
    "through sparse": lambda: (torch.eye(N) * 2).to_sparse().to_dense(),
    "written by NumPy": written_by_numpy,
    "read by NumPy": read_by_numpy,
    "data_ptr": lambda: through_a_pointer(lambda w: w.data_ptr()),
    "a storage's pointer": lambda: through_a_pointer(lambda w: w.untyped_storage().data_ptr()),
    "filled unseen": lambda: changed(empty(), lambda w: elsewhere(w.data.fill_, 3)),
    "a small one changed unseen": lambda: changed(torch.ones(4), lambda w: elsewhere(w.mul_, 3)),
    "source changed later": source_changed_later,
    "rows from themselves": rows_from_themselves,
    "foreach": lambda: changed(big(2.0), lambda w: torch._foreach_mul_([w], 3)),
    "no elements": lambda: torch.randn(0, 5),
}


@pytest.mark.parametrize("name", FIXED)
def test_fixed_numbers_are_exact(name):
    def make():
        return holder(w=FIXED[name]())

    want = FIXED[name]()
    model = holder(w=torch.empty_like(want))
    with CONTEXTS["deterministic"]():  # new memory holds NaN, and not by chance the right numbers
        init_(model, trace(make).text)
    assert same_bits(model.w, want)
    assert same_bits(build(make, SEED).w, want)


# Tensors that are computed from weights


def linear(change):
    layer = nn.Linear(N, 32)
    change(layer.weight.data)
    return layer


LAYERS = {
    "default": lambda: nn.Linear(N, 32),
    "scaled": lambda: linear(lambda w: w.normal_().mul_(0.1)),
    "negated": lambda: linear(lambda w: w.normal_().neg_()),
    "in parts": lambda: linear(lambda w: w[:, 5:].normal_()),
    "erfinv": lambda: linear(lambda w: w.copy_(through_erfinv(1, 2)[:32])),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("wrap", [parametrizations.weight_norm, nn.utils.weight_norm])
@pytest.mark.parametrize("name", LAYERS)
def test_weight_norm_is_of_the_plans_weight(name, wrap):
    layer = assert_replays(lambda: wrap(LAYERS[name]()), roundings=1000)
    g, v = (tensor for key, tensor in layer.named_parameters() if key != "bias")
    torch.testing.assert_close(g, v.norm(dim=1, keepdim=True))
    torch.testing.assert_close(layer.weight, v)


def test_weight_norm_leaves_its_direction_to_the_seed():
    plan = trace(lambda: parametrizations.weight_norm(nn.Linear(N, N)), SEED)
    norms, direction = (f"parametrizations.weight.original{i}" for i in range(2))
    assert computed_in(plan) == [norms]
    assert entries_of(plan)[norms]["computed"] == {"seed": str(SEED), "from": [direction]}


def test_copied_layers_each_have_their_own_norm():
    def make():
        layer = parametrizations.weight_norm(nn.Linear(N, N, bias=False))
        return nn.Sequential(layer, copy.deepcopy(layer))

    for layer in build(make, SEED):
        torch.testing.assert_close(layer.weight, layer.parametrizations.weight.original1)


@pytest.mark.parametrize("name", LAYERS)
def test_spectral_norm_has_the_plans_singular_vectors(name):
    layer = build(lambda: parametrizations.spectral_norm(LAYERS[name]()), SEED).eval()
    assert torch.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1, abs=0.08)


def test_a_batch_in_the_constructor_shapes_lazy_layers_and_moves_statistics():
    batch = torch.linspace(0, 9, 40).view(8, 5)

    def make():
        model = nn.Sequential(nn.LazyLinear(500), nn.LazyBatchNorm1d())
        model(batch)
        return model

    first, norm = build(make, SEED)
    torch.testing.assert_close(norm.running_mean, first(batch).mean(0) / 10)
    assert norm.num_batches_tracked == 1


# Models


def test_quantisation_observers():
    quantization = pytest.importorskip("torch.ao.quantization")

    def make():
        model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU())
        model.qconfig = quantization.get_default_qat_qconfig()
        return quantization.prepare_qat(model)

    checked_build(make)


@pytest.mark.parametrize(("dtype", "side"), [(torch.float64, N), (torch.float32, 600)])
def test_an_odd_or_large_buffer_travels_with_the_plan_object(dtype, side):
    def make():
        angles = torch.arange(side * side, dtype=dtype).view(side, side) / 7
        return holder({"turns": torch.polar(torch.ones_like(angles), angles)}, w=torch.randn(N))

    model, plan = checked_build(make)
    with torch.device("meta"):
        blank = make()
    with pytest.raises(seedbed.Error, match="'turns': an unsaved buffer that is not in the plan"):
        init_(blank, plan.text)
    init_(blank, pickled(plan))
    assert_equal_models(blank, model)


def test_a_model_that_starts_on_the_meta_device_and_resets_itself():
    def make():
        layer = nn.Linear(N, N, device="meta").to_empty(device="cpu")
        layer.reset_parameters()
        return layer

    assert trace(make).id == trace(lambda: nn.Linear(N, N)).id


def test_parameters_may_share_a_storage_without_overlapping():
    def make():
        flat = torch.randn(3 * N * N)
        model = holder(a=flat[: N * N].view(N, N), b=flat[N * N : 2 * N * N].mul_(3))
        model.rest = flat[2 * N * N :].fill_(5)
        return model

    assert (checked_build(make)[0].rest == 5).all()


def test_comparing_addresses_changes_no_plan():
    def make():
        layer = nn.Linear(N, N)
        assert layer.weight.data_ptr() != layer.bias.data_ptr()
        layer.reset_parameters()
        return layer

    assert trace(make).id == trace(lambda: nn.Linear(N, N)).id


def test_a_draw_that_is_changed_through_its_pointer_is_computed():
    def make():
        weight = torch.randn(N, N)
        floats_at(weight.data_ptr())[-1] *= 100
        return holder(w=weight)

    model = assert_replays(make)
    assert model.w[-1].std() > 50 > model.w[:-1].std()
    assert computed_in(trace(make)) == ["w"]


@pytest.mark.parametrize(("size", "runs"), [(0.02 / math.sqrt(24), 1), (math.pi, 2)])
def test_only_an_arbitrary_number_costs_a_second_run(size, runs):
    calls = []
    plan = trace(lambda: calls.append(0) or holder(w=torch.randn(N) * size))
    assert (len(calls), computed_in(plan)) == (runs, [])


def test_strides_are_pytorchs():
    def make():
        return nn.Conv2d(256, 256, 3).to(memory_format=torch.channels_last)

    def strictly():
        assert make().weight.clone().stride() == (2304, 1, 768, 256)
        return make()

    assert checked_build(strictly)[0].weight.stride() == make().weight.stride()


def test_overrides():
    def make():
        return holder(a=empty(), b=torch.ones(N), bias=torch.ones(N))

    entries = entries_of(trace(make, overrides={"a": "kaiming_normal", "b?*": "zeros"}))
    assert entries["a"]["init"] == close_to(normal(math.sqrt(2 / N)))
    assert [entries[name]["init"] for name in ("b", "bias")] == [constant(1), constant(0)]
    with pytest.raises(seedbed.Error, match="'c' matches none"):
        trace(make, overrides={"c": "zeros"})


def test_an_override_counts_the_fans_of_a_kernel_and_of_a_stack():
    def make():
        return nn.ModuleDict({"conv": nn.Conv1d(8, 4, 5), "moe": holder(w=torch.randn(3, 4, 8))})

    stack = {"type": "kaiming_normal", "batch_axis": 0}
    entries = entries_of(trace(make, overrides={"conv.weight": "kaiming_normal", "moe": stack}))
    assert entries["conv.weight"]["init"] == close_to(normal(math.sqrt(2 / 40)))
    assert entries["moe.w"]["init"] == close_to(normal(math.sqrt(2 / 8)))


# Tensors in plain attributes


class Loose(nn.Linear):
    def __init__(self):
        super().__init__(N, N)
        self.mask = self.same_mask = torch.ones(N, N).tril()
        self.cache = torch.zeros(1024, 1024)
        self.tables = [None, torch.arange(N), {"deep": [torch.eye(2)]}]
        self.noise, self.start = torch.randn(N), self.weight.detach().clone()


def blank(make):
    with torch.device("meta"):
        return make()


@pytest.mark.parametrize("seed", [SEED, SEED + 1])
@pytest.mark.parametrize("construct", [blank, lambda make: make()])
def test_init_gives_plain_attributes_what_build_does(construct, seed):
    def make():
        return nn.Sequential(Loose())

    plan, model = trace(make, SEED), construct(make)
    with pytest.raises(seedbed.Error, match="noise"):
        seedbed.torch.verify(model, plan, seed)
    init_(model, plan, seed)
    seedbed.torch.verify(model, plan, seed)
    ours, built = reachable(model), reachable(build(make, seed))
    assert [name for name in built if not same_bits(ours[name], built[name])] == []
    assert torch.equal(model[0].start, model[0].weight)
    assert model[0].mask is model[0].same_mask
    assert model[0].cache.is_contiguous()
    assert len(pickle.dumps(plan)) < 100_000


def test_a_plain_attribute_that_would_stay_on_the_meta_device_is_refused():
    plan, model = trace(Loose, SEED), blank(Loose)
    with pytest.raises(seedbed.Error, match=r"'mask', .*'tables\.1'.*: a plain attribute"):
        init_(model, plan.text)
    with pytest.raises(seedbed.Error, match="fill 'noise', 'start': a plain attribute"):
        init_(model, pickled(plan), SEED + 1)
    with pytest.raises(seedbed.Error, match="fill 'noise', 'start': a plain attribute"):
        init_(model, plan, skip="weight")
    assert model.weight.is_meta
    init_(model, plan.text, skip=["*mask", "cache", "tables", "noise", "start"])
    assert (model.mask.is_meta, model.weight.is_meta) == (True, False)


def test_a_view_in_a_plain_attribute_is_refused_only_where_it_would_be_lost():
    def make():
        layer = nn.Linear(N, N)
        layer.row, layer.shape_only = layer.weight.data[0], torch.ones(N, device="meta")
        return layer

    with pytest.raises(seedbed.Error, match="fill 'row': a plain attribute"):
        init_(blank(make), trace(make))
    init_(model := make(), trace(make), SEED)
    assert torch.equal(model.row, build(make, SEED).weight[0])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_attribute_that_each_pass_computes_needs_no_values():
    def make():
        return nn.utils.weight_norm(nn.Linear(N, N))

    init_(model := blank(make), trace(make, SEED).text)
    assert torch.equal(model(torch.ones(N)), build(make, SEED)(torch.ones(N)))


# Calls that repeat, and so go past the dispatcher


def test_repeated_calls_are_told_apart():
    def make():
        tensors = []
        for _ in range(3):
            tensors += [torch.full((N,), number) for number in (1, 1.0, True, 0.0, -0.0)]
            tensors += [torch.ones(N, dtype=dtype) for dtype in (None, torch.float16)]
            with setting(torch.set_default_dtype, torch.float64, torch.float32):
                tensors.append(torch.ones(N))
            part = torch.zeros(2 * N, N)
            for out in (empty(), empty().t(), part[:N], torch.from_numpy(np.ones((N, N), "f"))):
                tensors.append(out.fill_(3).clone())
            tensors += [
                part,
                empty().normal_(0, 2),
                empty().t().normal_(0, 2),
                empty().normal_(0, 3),
            ]
        return holder(**{f"w{i}": tensor for i, tensor in enumerate(tensors)})

    checked_build(make)


def test_a_repeated_call_obeys_the_modes_around_it():
    def make():
        for _ in range(3):
            layer = nn.Linear(N, N)
            with torch.no_grad():
                layer.weight.normal_()
            with pytest.raises(RuntimeError, match="leaf"):
                layer.weight.normal_()
            assert torch.zeros(N, requires_grad=True).requires_grad
            with torch.device("meta"):
                assert nn.Linear(N, N).weight.is_meta
        return layer

    checked_build(make)


def test_the_collector_is_left_as_it_was():
    before = gc.get_threshold()
    with pytest.raises(ZeroDivisionError):
        build(lambda: 1 / 0, SEED)
    assert gc.get_threshold() == before


# Refusals


def on_a_thread():
    layer = nn.Linear(N, N)
    with ThreadPoolExecutor() as pool:
        pool.submit(nn.init.normal_, layer.weight).result()
    return layer


def overlapping(kind):
    weight = torch.randn(N, N)
    return (
        holder(a=weight, w=weight.t()) if kind == "saved" else holder({"w": weight[1:]}, a=weight)
    )


def freed():
    weight = torch.ones(N, N)
    weight.untyped_storage().resize_(0)
    weight.untyped_storage().resize_(2 * N * N * 4)
    return holder(w=weight)


UNSEEDED = np.random.default_rng()
UNSTEADY = {
    "a scale": lambda: torch.randn(N) * UNSEEDED.random(),
    "a tensor of one number": lambda: torch.tensor(UNSEEDED.random()),
    "a cut": lambda: nn.init.trunc_normal_(empty(), b=1 + UNSEEDED.random()),
    "an integer": lambda: torch.full((N,), np.random.default_rng().integers(1 << 19)),
    "Python's": lambda: torch.full((N,), random.Random().randrange(1 << 19)),
    "PyTorch's": lambda: torch.full(
        (N,), torch.rand((), generator=torch.Generator().manual_seed(time.time_ns())).item()
    ),
    "the clock": lambda: torch.full((N,), time.time_ns()),
}

REFUSED = {
    **{
        f"unsteady, {name}": (lambda w=w: holder(w=w()), "'w': each run of the constructor gives")
        for name, w in UNSTEADY.items()
    },
    **{
        f"scaled unseen, {dtype}": (
            lambda dtype=dtype: holder(
                w=changed(torch.randn(N, N, dtype=dtype), lambda w: elsewhere(w.data.mul_, 2))
            ),
            "another thread or compiled code wrote",
        )
        for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16)
    },
    "read unseen": (lambda: holder(w=elsewhere(torch.randn(512, 512).clone)), "'w': it holds NaN"),
    "empty": (lambda: holder(w=empty()), "'w': the constructor leaves it uninitialised"),
    "half empty": (lambda: holder(w=changed(empty(), lambda w: w[1:].zero_())), "uninitialised"),
    "scaled empty": (lambda: holder(w=empty().t()[1:] * 2), "'w': .* uninitialised"),
    "empty from nothing": (lambda: holder(w=torch.ones(0).new_empty(N)), "uninitialised"),
    "computed from empty": (lambda: holder(w=empty() @ empty()), "'w': .* uninitialised memory"),
    "grown": (lambda: holder(w=torch.ones(4).resize_(N)), "'w': .* uninitialised memory"),
    "lost to to_empty": (
        lambda: holder({"w": torch.ones(N, device="meta")}).to_empty(device="cpu"),
        "'w': to_empty drops its values",
    ),
    "freed": (freed, "'w': .* uninitialised"),
    "complex": (lambda: holder(w=torch.randn(N, dtype=torch.cdouble)), "'w': .*complex128"),
    "sparse": (lambda: holder(w=torch.eye(N).to_sparse()), "'w': not a dense tensor"),
    "lazy": (lambda: nn.LazyLinear(N), "'weight', 'bias': lazy"),
    "meta": (lambda: nn.Linear(N, N, device="meta"), "'weight', 'bias': on the meta device"),
    "a view": (lambda: overlapping("saved"), "'w': a view of another tensor"),
    "an unsaved view": (lambda: overlapping("unsaved"), "'w': a view of another tensor"),
    "unseeded": (
        lambda: holder(w=torch.from_numpy(np.random.default_rng().random(N)) + torch.rand(N)),
        "'w': each run of the constructor gives other numbers",
    ),
    "threads": (on_a_thread, "another thread drew"),
    "init_": (lambda: init_(holder(), {"tensors": []}), "init_ cannot be called by a constructor"),
    "nested": (
        lambda: build(lambda: nn.Linear(N, N), 1),
        "build cannot be called by a constructor",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    make, message = REFUSED[name]
    with pytest.raises(seedbed.Error, match=message):
        trace(make)


def test_wrong_arguments():
    with pytest.raises(TypeError, match="such as lambda"):
        trace(nn.Linear(2, 2))
    with pytest.raises(TypeError, match="to give a module"):
        trace(empty)
    with pytest.raises(seedbed.Error, match="seed: expected an integer"):
        trace(nn.ReLU, -1)
    with pytest.raises(TypeError, match="seed"):
        build(nn.ReLU)
    with pytest.raises(seedbed.Error, match="copies: expected"):
        trace(nn.ReLU, copies=False)


# The process around a trace


def small_model():
    model = nn.Sequential(nn.Embedding(N, N, padding_idx=1), nn.Linear(N, N), nn.BatchNorm1d(N))
    nn.init.trunc_normal_(model[1].weight.data.mul_(2))
    model.register_buffer("steps", torch.arange(N).float().sqrt().contiguous())
    return model


@contextlib.contextmanager
def setting(change, value, old):
    change(value)
    try:
        yield
    finally:
        change(old)


CONTEXTS = {
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "meta": lambda: torch.device("meta"),
    "default meta": lambda: setting(torch.set_default_device, "meta", None),
    "deterministic": lambda: setting(torch.use_deterministic_algorithms, True, False),
}


@pytest.mark.parametrize("name", CONTEXTS)
def test_contexts_change_nothing(name):
    def inside():
        with CONTEXTS[name]():
            return trace(small_model), build(small_model, SEED, device="cpu")

    with ThreadPoolExecutor() as pool:  # PyTorch 2.8 cannot undo a thread's default device
        plan, model = pool.submit(inside).result()
    assert plan.id == trace(small_model).id
    assert_equal_models(model, build(small_model, SEED))


def test_build_follows_the_default_device():
    with torch.device("meta"):
        assert all(tensor.is_meta for tensor in build(small_model, SEED).state_dict().values())


@pytest.mark.parametrize(("dtype", "name"), [(torch.bfloat16, "bf16"), (torch.float64, "f64")])
def test_default_dtype(dtype, name):
    with setting(torch.set_default_dtype, dtype, torch.float32):
        assert checked_build(small_model)[1].dtype == name


def test_a_failed_constructor_leaves_the_process_as_it_was():
    def make():
        torch.randperm(N), np.random.rand(), random.random()
        raise KeyError("own")

    def state():
        return pickle.dumps(
            (random.getstate(), np.random.get_state(), torch.get_rng_state().tolist())
        )

    before, code = state(), orthogonal_.__code__
    with pytest.raises(KeyError, match="own"):
        trace(make)
    assert state() == before
    assert orthogonal_.__code__ is code
    assert trace(small_model).tensors


def test_a_constructor_may_seed_pytorch():
    def make():
        torch.manual_seed(0)
        return holder(w=torch.randperm(N))

    assert torch.equal(build(make, SEED).w, make().w)


@pytest.mark.parametrize(("size", "fails"), [(N, False), (1024, False), (N, True)])
@pytest.mark.parametrize("function", [trace, build])
def test_a_cached_tensor_is_written(function, size, fails):
    table = functools.cache(lambda: torch.full((size, size), 3.0))

    def make():
        model = holder({"table": table()})
        model.itself = [model]
        return None if fails else model

    with pytest.raises(TypeError) if fails else contextlib.nullcontext():
        function(make, SEED)
    assert (table() == 3).all()


def test_threads_may_trace_at_once():
    with ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(lambda _: trace(small_model).id, range(8)))
    assert ids == {trace(small_model).id}


def test_the_manuals_examples():
    scope = {}
    for block in code_blocks("guide/tracing.md", "python"):
        exec(block, scope)
