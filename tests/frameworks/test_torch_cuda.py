"""CUDA tensors get the CPU's bits. Those tests that need a GPU are skipped without one.

`./dev gpu-check` carries this file to other machines, so it uses nothing else of the checkout.
"""

import os
import warnings

import pytest
import torch

import seedbed
import seedbed.torch
from seedbed._library import pack
from seedbed.torch import _cuda

GPU = torch.device("cuda", 0)
SEED = 2**64 - 1

PLAN = seedbed.Plan("""{"tensors": [
  {"name": "embed", "shape": [301, 333], "init": {"type": "normal", "std": 0.02},
   "parts": [{"slice": "3", "init": "zeros"}]},
  {"name": "truncated", "shape": [77, 1001], "init": {"type": "truncated_normal", "std": 1}},
  {"name": "transposed", "shape": [1001, 77],
   "init": {"type": "view", "source": "truncated", "steps": [{"permute": [1, 0]}]}},
  {"name": "sparse", "shape": [300, 41], "init": {"type": "sparse", "sparsity": 0.3}},
  {"name": "orthogonal", "shape": [50, 30], "init": "orthogonal"},
  {"name": "scalar", "shape": [], "init": "ones"},
  {"name": "empty", "shape": [0, 4], "init": "ones"}]}""")


@pytest.fixture
def gpu():
    if not torch.cuda.is_available() or torch.version.hip:
        pytest.skip("PyTorch sees no NVIDIA GPU")
    # A card that falls back to copying must not pass for one that fills.
    assert _cuda.obstacle(GPU) is None
    return GPU


def empty_model(device, dtype=torch.float32):
    return {
        name: torch.full(each.shape, 7, dtype=dtype, device=device)
        for name, each in PLAN.tensors.items()
    }


def filled(model, plan=PLAN, **options):
    seedbed.torch.init_(model, plan, seed=SEED, **options)
    return model


def assert_same_bits(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        a, b = (each[name].cpu().reshape(-1).view(torch.uint8) for each in (actual, expected))
        assert torch.equal(a, b), name


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_every_card_gives_the_bits_of_the_cpu(gpu, dtype):
    expected = filled(empty_model("cpu", dtype))
    current = torch.cuda.current_device()
    for index in range(torch.cuda.device_count()):
        assert_same_bits(filled(empty_model(torch.device("cuda", index), dtype)), expected)
        assert torch.cuda.current_device() == current


def test_a_fill_waits_its_turn_on_the_current_stream(gpu):
    model = {"truncated": empty_model(gpu)["truncated"]}
    expected = filled({"truncated": empty_model("cpu")["truncated"]})
    torch.cuda.synchronize(gpu)
    with torch.cuda.stream(torch.cuda.Stream(gpu)):
        # On any other stream, the fill would come before these zeros.
        torch.cuda._sleep(1_000_000_000)
        model["truncated"].zero_()
        assert_same_bits(filled(model), expected)


def test_a_tensor_past_32_bits_of_elements(gpu):
    size = 2**32 + 2**20 + 3
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info(gpu)[0] < 2.1 * size:
        pytest.skip("the card has less than 9 GB free")
    plan = seedbed.Plan({"tensors": [{"name": "w", "shape": [size], "init": "normal"}]})
    model = filled({"w": torch.empty(size, dtype=torch.bfloat16, device=gpu)}, plan)
    seedbed.torch.verify(model, plan, seed=SEED)


def test_a_rank_gets_its_rows_and_columns(gpu):
    whole = filled(empty_model("cpu"))
    expected = {"embed": whole["embed"][2:300], "transposed": whole["transposed"][:, 5:38]}
    shards = {name: torch.empty(each.shape, device=gpu) for name, each in expected.items()}
    assert_same_bits(filled(shards, boxes={"embed": "2:300", "transposed": ":,5:38"}), expected)


def test_a_tensor_that_is_not_contiguous(gpu):
    model = {"embed": torch.empty(333, 301, device=gpu).T}
    assert_same_bits(filled(model), filled({"embed": torch.empty(301, 333)}))


def test_a_traced_model_leaves_the_meta_device_for_the_card(gpu):
    def make():
        layers = [
            torch.nn.Embedding(1000, 64, padding_idx=0),
            torch.nn.TransformerEncoderLayer(64, 4),
        ]
        return torch.nn.Sequential(*layers, torch.nn.BatchNorm1d(64))

    plan = seedbed.torch.trace(make)
    states = []
    for device in (gpu, "cpu"):
        with torch.device("meta"):
            model = make()
        states.append(filled(model, plan, device=device).state_dict())
    assert {each.device for each in states[0].values()} == {gpu}
    assert_same_bits(*states)


def test_the_allocator_is_the_one_that_was_asked_for(gpu):
    """Otherwise a run with each of them would test the default three times."""
    asked, model = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", ""), empty_model(gpu)
    backend = torch.cuda.get_allocator_backend()
    assert (backend == "cudaMallocAsync") == ("backend:cudaMallocAsync" in asked)
    if "expandable_segments:True" in asked:
        assert {segment["is_expandable"] for segment in torch.cuda.memory_snapshot()} == {True}
    seedbed.torch.verify(filled(model), PLAN, SEED)


def test_copying_gives_the_same_bits(gpu, monkeypatch):
    monkeypatch.setattr(_cuda, "obstacle", lambda device: "the test says so")
    with pytest.warns(RuntimeWarning, match="the test says so"):
        assert_same_bits(filled(empty_model(gpu)), filled(empty_model("cpu")))


@pytest.mark.parametrize(("hip", "reason"), [(None, "CUDA device 99: "), ("7.0", "ROCm")])
def test_a_device_that_cannot_fill_is_declined_with_one_warning(monkeypatch, hip, reason):
    monkeypatch.setattr(torch.version, "hip", hip)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert not _cuda.fill(PLAN, pack([]), 1, torch.device("cuda", 99))
    assert [reason in str(each.message) for each in caught] == [True]
