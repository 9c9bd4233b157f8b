"""The libraries that people load weights with, on the command's and the daemon's files."""

import io
import itertools
import json
import shutil

import accelerate.utils
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import transformers.modeling_utils
from folders import INDEX, seedbed
from harness import (
    DTYPES,
    EXAMPLES,
    FLOATS,
    MODELS,
    SEEDBED,
    constant,
    data_start,
    draw,
    generate,
    header_of,
    layout_of,
    normal,
    plan_of,
    read_json,
    run,
    tensor,
    uniform,
)
from reference import file_bytes
from safetensors import safe_open
from transformers import GPT2Config, GPT2LMHeadModel

from seedbed.torch import trace

SHAPES = [[], [0], [4, 0, 5], [7], [3, 5]]
ODD_NAMES = ["a/b c", 'say "hi"', "back\\slash", "line\n\x01", "caf\u00e9", "\U0001f331", "dtype"]


def init_for(dtype):
    return normal() if dtype in FLOATS else constant(1 if dtype == "bool" else 101)


def torch_dtype(dtype):
    return getattr(torch, DTYPES[dtype].name)


def bytes_of(loaded):
    return loaded.reshape(-1).view(torch.uint8).numpy().tobytes()


def load_npy(layout, **options):
    return np.load(io.BytesIO(generate(layout, format="npy", **options)))


@pytest.fixture
def file(scratch):
    return scratch / "model.safetensors"


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", DTYPES)
def test_safetensors_reads_every_dtype_and_shape(file, dtype, shape):
    layout = layout_of(tensor("w", shape, init_for(dtype), dtype=dtype))
    generate(layout, file)

    in_torch = safetensors.torch.load_file(file)["w"]
    in_numpy = safetensors.numpy.load_file(file)["w"]

    assert (in_torch.dtype, in_numpy.dtype) == (torch_dtype(dtype), DTYPES[dtype])
    assert list(in_torch.shape) == list(in_numpy.shape) == shape
    assert bytes_of(in_torch) == in_numpy.tobytes() == file_bytes(layout, format="raw")


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "bf16"])
def test_numpy_reads_every_dtype_and_shape(dtype, shape):
    layout = layout_of(tensor("w", shape, init_for(dtype), dtype=dtype))

    loaded = load_npy(layout)

    assert (loaded.dtype, list(loaded.shape)) == (DTYPES[dtype], shape)
    assert loaded.tobytes() == file_bytes(layout, format="raw")


@pytest.mark.parametrize("library", [safetensors.torch, safetensors.numpy], ids=["torch", "numpy"])
@pytest.mark.parametrize("names", [ODD_NAMES, []], ids=["odd names", "no tensors"])
def test_names_survive(file, library, names):
    generate(layout_of(*(tensor(name, [], constant(i)) for i, name in enumerate(names))), file)

    loaded = {name: value.item() for name, value in library.load_file(file).items()}

    assert loaded == {name: i for i, name in enumerate(names)}


def test_mixed_dtypes_are_aligned():
    # Narrowest first and of odd length, so the layout's own order would misalign them.
    tensors = [tensor(dtype, [3], init_for(dtype), dtype=dtype) for dtype in reversed(DTYPES)]
    data = generate(layout_of(*tensors))
    start, header = data_start(data), header_of(data)

    for dtype, numpy_dtype in DTYPES.items():
        assert (start + header[dtype]["data_offsets"][0]) % numpy_dtype.itemsize == 0, dtype
    assert safetensors.torch.load(data).keys() == DTYPES.keys()


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f64"])
@pytest.mark.parametrize(
    "init",
    [normal(0.02), normal(1e-6), normal(1e-39), uniform(-65504, 65504), constant(0.3125)],
    ids=["usual", "f16 subnormals", "f32 subnormals", "f16 range", "constant"],
)
def test_other_floats_equal_torchs_cast_of_f32(dtype, init):
    plan = layout_of(tensor("w", [1 << 20], init), version=1)  # which may underflow its own dtype

    single = safetensors.torch.load(generate(plan | {"dtype": "f32"}))["w"]
    other = safetensors.torch.load(generate(plan | {"dtype": dtype}))["w"]

    assert bytes_of(other) == bytes_of(single.to(torch_dtype(dtype)))


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("2:7", np.s_[2:7]),
        (":,3:9", np.s_[:, 3:9]),
        ("-4:", np.s_[-4:]),
        (":-2,-9:-1,1:", np.s_[:-2, -9:-1, 1:]),
        ("3", np.s_[3]),
        (":,-1", np.s_[:, -1]),
        ("1,2,3", np.s_[1, 2, 3]),
        ("...,0:5", np.s_[..., 0:5]),
        ("2,...,-3", np.s_[2, ..., -3]),
        ("5:5", np.s_[5:5]),
    ],
)
def test_slice_equals_numpys(text, index):
    layout = layout_of(tensor("w", [9, 11, 13], normal()))

    box = load_npy(layout, tensor="w", slice=text)

    np.testing.assert_array_equal(box, load_npy(layout)[index], strict=True)


def test_140_000_tensors_load(file):
    projections = ["gate_proj", "up_proj", "down_proj"]
    places = itertools.product(range(61), range(384), projections, ["weight", "weight_scale_inv"])
    names = ["model.layers.{}.mlp.experts.{}.{}.{}".format(*place) for place in places]
    assert len(names) > 140_000
    generate(layout_of(*(tensor(name, [2, 3], normal(0.006)) for name in names)), file)

    with safe_open(file, "np") as loaded:
        assert set(loaded.keys()) == set(names)
        for name in (names[0], names[70_000], names[-1]):
            alone = draw([2, 3], normal(0.006), name=name)
            np.testing.assert_array_equal(loaded.get_tensor(name).ravel(), alone)


def test_gpt2_goes_from_curl_to_a_forward_pass(daemon, file):
    layout = EXAMPLES / "gpt2.json"
    run("curl", "-fsS", "-d", f"@{layout}", "-o", file, f"{daemon}/v1/weights?seed=42")
    shutil.copy(MODELS / "gpt2.config.json", file.with_name("config.json"))

    run(SEEDBED, "verify", file)
    weights = safetensors.torch.load_file(file)
    assert weights.keys() == {each["name"] for each in plan_of(read_json(layout))["tensors"]}
    positions = draw([1024, 768], normal(0.02), name="transformer.wpe.weight", seed=42)
    np.testing.assert_array_equal(weights["transformer.wpe.weight"].ravel(), positions)

    model, info = GPT2LMHeadModel.from_pretrained(file.parent, output_loading_info=True)
    assert not info["missing_keys"]
    assert not any(info.values()), info
    assert model.lm_head.weight is model.transformer.wte.weight
    assert model(torch.arange(8)[None]).logits.isfinite().all()

    for loaded in (dict(model.named_parameters()), accelerate.utils.load_state_dict(str(file))):
        assert loaded.keys() == weights.keys()
        assert [name for name in weights if not torch.equal(loaded[name], weights[name])] == []


@pytest.mark.parametrize("size", ["100kB", "5GB"])
def test_transformers_loads_the_folder(scratch, size):
    config = GPT2Config(vocab_size=300, n_positions=32, n_embd=48, n_layer=3, n_head=4)
    config.save_pretrained(scratch)
    layout = scratch / "plan.json"
    trace(lambda: GPT2LMHeadModel(config)).save(layout)

    for i in (1, 0):
        seedbed(
            "generate", layout, "--seed=7", "--shard-size", size, f"--part={i}/2", "-o", scratch
        )

    model, info = GPT2LMHeadModel.from_pretrained(scratch, output_loading_info=True)
    whole = safetensors.torch.load(generate(json.loads(layout.read_text()), seed=7))
    assert (scratch / INDEX).exists() == (size == "100kB")
    assert not any(info.values()), info
    torch.testing.assert_close(dict(model.named_parameters()), whole, rtol=0, atol=0)
    assert model(torch.arange(8)[None]).logits.isfinite().all()


def test_metadata_is_what_loaders_accept(scratch):
    """huggingface/diffusers#10863"""
    path = str(scratch / "model.safetensors")
    generate(layout_of(tensor("w", [1], constant(3))), path, seed=7)

    with safe_open(path, "pt") as file:
        assert (file.metadata()["format"], file.metadata()["seedbed.seed"]) == ("pt", "7")
    assert accelerate.utils.load_state_dict(path)["w"].tolist() == [3]
    assert transformers.modeling_utils.load_state_dict(path)["w"].tolist() == [3]
