"""inspect against NumPy's arithmetic, and its reader against the safetensors library's."""

import json
import os
import random
import subprocess

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from folders import INDEX, entry, framed, refusal, seedbed
from harness import DTYPES, SEEDBED, run

SMALL_FLOATS = {
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
STORED = {name.upper(): dtype for name, dtype in DTYPES.items()} | SMALL_FLOATS
KERNELS = [
    pytest.param({}, id="fastest"),
    pytest.param({"SEEDBED_KERNEL": "portable"}, id="portable"),
]


def file_of(dtype, arrays):
    header, data = {}, b""
    for name, array in arrays.items():
        header[name] = entry(dtype, array.shape, len(data), len(data) + array.nbytes)
        data += array.tobytes()
    return framed(header, data)


@pytest.fixture
def file(scratch):
    return scratch / "model.safetensors"


def inspect(path, *flags, **options):
    report = json.loads(seedbed("inspect", path, "--json", *flags, **options).stdout)
    return {each["name"]: each for each in report["tensors"]}


def assert_statistics(found, array, tolerance=1e-9):
    with np.errstate(invalid="ignore"):
        values = array.astype(np.float64).ravel()
    finite = values[np.isfinite(values)].astype(np.longdouble)
    counts = [np.isnan(values).sum(), np.isinf(values).sum(), (values == 0).sum()]
    assert [found["nan"], found["inf"], found["zeros"]] == counts, found
    if finite.size == 0:
        assert [found[key] for key in ("mean", "std", "min", "max")] == [None] * 4
        return
    std = float(finite.std()) if finite.min() < finite.max() else 0
    assert (found["min"], found["max"]) == (finite.min(), finite.max()), found
    assert found["std"] == pytest.approx(std, rel=tolerance, abs=0), found
    assert found["mean"] == pytest.approx(float(finite.mean()), rel=1e-14, abs=tolerance * std), (
        found
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dtype", STORED)
def test_every_dtype_on_random_bits(file, dtype, kernel):
    rng = np.random.default_rng(0)
    lengths = [0, 1, 15, 16, 17, 257, 300_001]
    top = 2 if dtype == "BOOL" else 256
    width = np.dtype(STORED[dtype]).itemsize
    arrays = {
        str(n): rng.integers(top, size=n * width, dtype=np.uint8).view(STORED[dtype])
        for n in lengths
    }
    if width == 1:
        arrays |= {f"code {i}": np.uint8([i]).view(STORED[dtype]) for i in range(top)}
    file.write_bytes(file_of(dtype, arrays))

    found = inspect(file, env=os.environ | kernel)

    assert found.keys() == dict(safetensors.deserialize(file.read_bytes())).keys()
    for name, array in arrays.items():
        assert_statistics(found[name], array, 1e-9 if width > 2 else 1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dtype", ["F64", "F32", "F16", "BF16"])
def test_floats_that_defeat_plain_sums(file, dtype, kernel):
    limits = ml_dtypes.finfo(STORED[dtype])
    noise = np.random.default_rng(1).standard_normal(150_001)
    one_bad = noise.copy()
    one_bad[[77, 140_000, 140_001]] = np.nan, np.inf, -np.inf
    arrays = {
        "weights": noise * 0.02,
        "sparse": noise * (noise > 1),
        "uniform": noise % 1,
        "near one": 1 + noise * max(3 * float(limits.eps), 1e-11),
        "huge": noise * (float(limits.max) / 8),
        "tiny": noise * float(limits.smallest_subnormal) * 99,
        "small": noise * float(limits.tiny) ** 0.55,
        "constant": np.full(70_000, 0.1),
        "drifting": np.linspace(-1, 9, 300_000),
        "one bad": one_bad,
        "all bad": noise * np.nan,
        "all infinite": noise * 0 + np.inf,
    }
    arrays = {name: array.astype(STORED[dtype]) for name, array in arrays.items()}
    file.write_bytes(file_of(dtype, arrays))

    found = inspect(file, env=os.environ | kernel)

    for name, array in arrays.items():
        assert_statistics(found[name], array, 1e-7 if limits.bits > 16 else 1e-6)
    assert found == inspect(file, "--threads=5", env=os.environ | kernel)


def test_packed_and_complex_dtypes(file):
    nibbles = np.random.default_rng(2).integers(16, size=1000, dtype=np.uint8)
    parts = np.float32([1, -2, 0, 4])
    header = {
        "f4": entry("F4", [1000], 0, 500),
        "c64": entry("C64", [2], 500, 516),
        "e2m3": entry("F6_E2M3", [4], 516, 519),
        "e3m2": entry("F6_E3M2", [4], 519, 522),
    }
    data = (nibbles[::2] | nibbles[1::2] << 4).tobytes() + parts.tobytes() + b"abcdef"
    file.write_bytes(framed(header, data))

    found = inspect(file)

    assert len(safetensors.deserialize(file.read_bytes())) == 4
    assert_statistics(found["f4"], nibbles.view(ml_dtypes.float4_e2m1fn))
    assert_statistics(found["c64"], parts)
    assert found["e2m3"]["mean"] is found["e3m2"]["mean"] is None


def test_duplicates_are_found_across_a_folder(scratch):
    values = np.random.default_rng(3).standard_normal([300, 1000], np.float32)
    nearly = values.copy()
    nearly[150, 0] = 0
    shards = {
        "one.safetensors": {"a": values, "empty": values[:0]},
        "two.safetensors": {
            "copy": values,
            "nearly": nearly,
            "halves swapped": np.roll(values, 2**16),
            "reshaped": values.reshape(1000, 300),
            "as integers": values.view(np.int32),
            "empty too": values[:0],
        },
    }
    for name, arrays in shards.items():
        safetensors.numpy.save_file(arrays, scratch / name)
    places = {tensor: name for name, arrays in shards.items() for tensor in arrays}
    (scratch / INDEX).write_bytes(b"\xef\xbb\xbf" + json.dumps({"weight_map": places}).encode())

    found = inspect(scratch)

    assert {name: each["file"] for name, each in found.items()} == places
    assert {n: each["duplicate_of"] for n, each in found.items() if each["duplicate_of"]} == {
        "copy": "a"
    }


def test_the_table_points_out_trouble_and_shows_names_as_text(file):
    ramp, ones = np.float32([0, 1, 2, 3]), np.ones(4, np.float32)
    bad = np.float32([np.nan, np.inf, np.nan, 1])
    file.write_bytes(file_of("F32", {"a\x1b[2J": ramp, "b": ramp, "c": ones, "d": ones, "e": bad}))

    assert seedbed("inspect", file).stdout.splitlines() == [
        "TENSOR    SHAPE  DTYPE  MEAN  STD    MIN  MAX  ZEROS  NOTES",
        r"a\x1b[2J  [4]    F32    1.5   1.118  0    3    25%",
        r"b         [4]    F32    1.5   1.118  0    3    25%    duplicate of a\x1b[2J",
        "c         [4]    F32    1     0      1    1    0%     constant",
        "d         [4]    F32    1     0      1    1    0%     constant",
        "e         [4]    F32    1     0      1    1    0%     2 NaN, 1 infinite",
        "",
        "5 tensors, 20 elements, 80 B; 2 NaN, 1 infinite; 1 duplicate",
    ]


def test_a_pipe_gives_what_a_file_does(file):
    data = file_of("F32", {name: np.arange(200_000, dtype=np.float32) for name in "ab"})
    file.write_bytes(data)

    assert run(SEEDBED, "inspect", "-", stdin=data) == run(SEEDBED, "inspect", file)
    for damaged, message in ((data[:-1], b"cut short"), (data + b" ", b"goes on")):
        result = subprocess.run([SEEDBED, "inspect", "-"], input=damaged, capture_output=True)
        assert (result.returncode, result.stdout) == (2, b"")
        assert message in result.stderr


def test_small_tensors_that_share_a_read_are_kept_apart(file):
    rng = np.random.default_rng(0)
    header, data, arrays = {}, b"", {}
    for i in range(900):
        dtype = "F32" if i < 300 else rng.choice(["U8", "F16", "F64"])
        size = 2 if i < 300 else rng.choice([0, 1, 3, 900, 70_000], p=[0.2, 0.3, 0.3, 0.18, 0.02])
        array = arrays[str(i)] = rng.integers(0, 9, size).astype(STORED[dtype])
        header[str(i)] = entry(dtype, array.shape, len(data), len(data) + array.nbytes)
        data += array.tobytes()
    file.write_bytes(framed(header, data))

    found = inspect(file)

    for name, array in arrays.items():
        assert_statistics(found[name], array, 1e-5)


def test_memory_does_not_grow_with_the_data(file):
    def peak_kilobytes(size):
        file.write_bytes(framed({"w": entry("F32", [size // 4], 0, size)}))
        os.truncate(file, file.stat().st_size + size)
        command = ["time", "-f%M", SEEDBED, "inspect", "--threads=2", file]
        return int(subprocess.run(command, capture_output=True, check=True).stderr)

    assert peak_kilobytes(1 << 30) < peak_kilobytes(1 << 20) + 4096


A = entry("U8", [2], 0, 2)
DAMAGED = {
    "it is empty": b"",
    "not a safetensors file": b"\2\0\0\0",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "zip archive": b"PK\3\4" + bytes(40),
    "the format allows 100000000": (10**8 + 1).to_bytes(8, "little") + b"{}",
    "ends inside its header": framed({"a": A})[:-1],
    "cut short: it has 69 of 70 bytes": framed({"a": A}, b"x"),
    "goes on after": framed({"a": A}, b"xyz"),
    "NUL": framed(b"{}\0"),
    "blank": framed(b"  "),
    "not UTF-8": framed(b'{"\xff":1}'),
    "damaged header: line 1": framed(b'{"a":'),
    "expected an object, got an array": framed(b" []"),
    "a: expected an object": framed({"a": 1}),
    'unknown dtype "u8"': framed({"a": A | {"dtype": "u8"}}, b"xy"),
    "a.shape: missing": framed({"a": {"dtype": "U8", "data_offsets": [0, 1]}}, b"x"),
    "non-negative integer": framed({"a": A | {"shape": [-2]}}, b"xy"),
    "plain integer": framed({"a": A | {"shape": [2.0]}}, b"xy"),
    "too many elements": framed({"a": entry("U8", [2**32, 2**32], 0, 0)}),
    "end inside a byte": framed({"a": entry("F4", [3], 0, 2)}, b"xy"),
    "take 3 bytes": framed({"a": A | {"shape": [3]}}, b"xy"),
    "a start and an end": framed({"a": A | {"data_offsets": [2]}}, b"xy"),
    '"a" and "b" overlap': framed({"a": A, "b": A}, b"xy"),
    "belong to no tensor": framed({"a": entry("U8", [2], 1, 3)}, b"xyz"),
    "__metadata__.n: expected a string": framed({"__metadata__": {"n": 1}}),
    "key is repeated": framed(b'{"a":{"dtype":"U8","dtype":"I8"}}'),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_what_the_library_refuses_is_a_clear_error(file, message):
    file.write_bytes(DAMAGED[message])

    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(DAMAGED[message])
    assert message in refusal("inspect", file)


def test_a_repeated_name_is_refused_though_the_library_drops_one(file):
    first, second = json.dumps(entry("U8", [0], 0, 0)), json.dumps(A)
    file.write_bytes(framed(f'{{"a":{first},"a":{second}}}'.encode(), b"xy"))

    assert 'two tensors are named "a"' in refusal("inspect", file)


def test_mutated_headers_get_the_librarys_verdict(file):
    header = {
        "__metadata__": None,
        "b[1.5]\\": entry("F16", [2, 1], 2, 6) | {"note": 1.5},
        "": entry("U8", [1] * 20 + [2], 0, 2),
        "scalar": entry("I8", [], 6, 7),
        "none": entry("F64", [3, 0], 2, 2),
    }
    rng = random.Random(0)
    verdicts = []
    for _ in range(300):
        text = bytearray(b" " + json.dumps(header).encode())
        at = rng.randrange(len(text))
        text[at : at + rng.randint(0, 1)] = rng.choice(
            [b"", *(bytes([c]) for c in b' 01-.e,"[]{}\\')]
        )
        file.write_bytes(framed(bytes(text), b"1234567"))
        try:
            theirs = dict(safetensors.deserialize(file.read_bytes())).keys()
        except safetensors.SafetensorError:
            theirs = None
        verdicts.append(theirs is not None)
        assert (inspect(file).keys() == theirs) if theirs else refusal("inspect", file), text
    assert 20 < sum(verdicts) < 280


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("", "damaged index"),
        ('{"weight_map":', "damaged index"),
        ("{}", "weight_map: missing"),
        ('{"weight_map":{"a":1}}', "expected a string"),
        ('{"weight_map":{"a":"../elsewhere"}}', "a file in the index's folder"),
        ('{"weight_map":{"a":"gone"}}', '"gone", which is missing'),
        ('{"weight_map":{"a":"."}}', '".", which is not a file'),
        ('{"weight_map":{"a":"pipe"}}', '"pipe", which is not a file'),
        ('{"weight_map":{"b":"one"}}', "does not have it"),
    ],
)
def test_a_damaged_index_is_a_clear_error(scratch, index, message):
    (scratch / "one").write_bytes(framed({"a": A}, b"xy"))
    (scratch / INDEX).write_text(index)
    os.mkfifo(scratch / "pipe")

    assert message in refusal("inspect", scratch)


def test_a_folder_stands_for_its_one_checkpoint(scratch):
    assert "no safetensors file" in refusal("inspect", scratch)
    (scratch / "diffusion_pytorch_model.safetensors").write_bytes(framed({"a": A}, b"xy"))
    assert inspect(scratch).keys() == {"a"}
    (scratch / "other.safetensors").write_bytes(framed({}))
    assert "has 2 checkpoints" in refusal("inspect", scratch)
    (scratch / "model.safetensors").write_bytes(framed({"b": A}, b"xy"))
    assert inspect(scratch).keys() == {"b"}
