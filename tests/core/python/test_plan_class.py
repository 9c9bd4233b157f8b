"""seedbed.Plan, against the command and the daemon."""

import json
import os
import pickle
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import (
    DTYPES,
    constant,
    generate,
    layout_of,
    normal,
    plan_text_of,
    post_plan,
    run,
    tensor,
)

import seedbed

LAYOUT = layout_of(
    tensor("w", [7, 5, 3], normal(), aliases=["tied"], parts=[{"slice": "2", "init": "ones"}]),
    tensor("q", [40, 1200], "orthogonal", dtype="bf16"),
    tensor("é", [], constant(-3), dtype="i8"),
    seed=9,
    unsaved=[tensor("mask", [2], {"type": "data", "values": ["-inf", "inf"]})],
)
PLAN = seedbed.Plan(LAYOUT)


def test_a_plan_is_the_same_from_every_kind_of_source(tmp_path, daemon):
    path = tmp_path / "layout.json"
    path.write_text(json.dumps(LAYOUT, indent=1), encoding="utf-8-sig", newline="\r\n")
    PLAN.save(tmp_path / "plan.json")
    url = post_plan(daemon, PLAN.text)
    sources = [path, str(path), path.read_bytes(), PLAN.text, tmp_path / "plan.json", url]
    plans = [*map(seedbed.Plan, sources), pickle.loads(pickle.dumps(PLAN))]
    assert {plan.text for plan in plans} == {plan_text_of(LAYOUT)}
    assert url.endswith(PLAN.id)


def test_a_plan_from_a_url_needs_the_daemon_only_once(daemon):
    url = post_plan(daemon, PLAN.text)
    plan = seedbed.Plan(url)
    run("curl", "-fsX", "DELETE", url)
    np.testing.assert_array_equal(plan.numpy("w"), PLAN.numpy("w"))
    with pytest.raises(seedbed.Error, match="no plan has the id") as failure:
        seedbed.Plan(url)
    assert failure.value.code == "not_found"


def test_a_plan_describes_its_tensors():
    assert (PLAN.seed, PLAN.dtype, list(PLAN), list(PLAN.unsaved)) == (
        9,
        "f32",
        ["w", "q", "é"],
        ["mask"],
    )
    assert PLAN["tied"] == PLAN.tensors["w"] == ("w", (7, 5, 3), "f32", ("tied",), 0)
    assert "tied" in PLAN
    assert "other" not in PLAN


@pytest.mark.parametrize("seed", [None, 0, np.int64(5), 2**64 - 1])
def test_arrays_hold_the_commands_bytes(seed):
    for name, (_, shape, dtype, *_) in PLAN.tensors.items():
        array = PLAN.numpy(name, seed)
        assert (array.dtype, array.shape) == (DTYPES[dtype], shape)
        flags = {} if seed is None else {"seed": seed}
        assert array.tobytes() == generate(LAYOUT, tensor=name, format="raw", **flags)


@pytest.mark.parametrize("dtype", ["f64", "f32", "f16", "bf16"])
def test_infinities_are_kept_in_every_float(dtype):
    array = PLAN.numpy("mask", dtype=dtype)
    assert array.dtype == DTYPES[dtype]
    assert array.tolist() == [-np.inf, np.inf]
    assert generate(LAYOUT, tensor="mask", dtype=dtype, format="raw") == array.tobytes()


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("1:4", np.s_[1:4]),
        (":,-2:,1", np.s_[:, -2:, 1]),
        ("...,0", np.s_[..., 0]),
        ("7:7", np.s_[7:7]),
        ("1,2,0", np.s_[1, 2, 0]),
    ],
)
def test_a_slice_is_numpys(text, index):
    expected = PLAN.numpy("w")[index]
    for each in (text, index):
        np.testing.assert_array_equal(PLAN.numpy("tied", slice=each), expected, strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "tide"}, 'did you mean "tied"'),
        ({"name": "w\0"}, "NUL"),
        ({"seed": 2**64}, "seed: expected"),
        ({"seed": 1.5}, "seed: expected"),
        ({"threads": -1}, "threads: expected"),
        ({"slice": "0:8"}, "slice"),
        ({"slice": np.s_[::2]}, "step"),
        ({"dtype": np.int32}, "cannot hold random values"),
        ({"dtype": np.complex128}, "unknown dtype"),
        ({"dtype": np.complex64}, "is complex"),
        ({"dtype": "f33"}, "expected a name"),
        ({"name": "mask", "dtype": "i8"}, "not -inf"),
    ],
)
def test_a_bad_request_names_its_cause(options, message):
    with pytest.raises(seedbed.Error, match=message):
        PLAN.numpy(**{"name": "w"} | options)


def test_a_bad_layout_has_the_daemons_code_and_pointer():
    with pytest.raises(seedbed.Error, match="-4") as failure:
        seedbed.Plan(layout_of(tensor("w", np.array([2, -4]), "ones")))
    copy = pickle.loads(pickle.dumps(failure.value))
    assert (copy.code, copy.pointer) == ("invalid_layout", "/tensors/0/shape/1")
    with pytest.raises(seedbed.Error, match="overflow"):
        seedbed.Plan(
            layout_of(tensor("w", [1], constant(1e300)), rules=[{"match": "w", "scale": 1e300}])
        )


def test_values_do_not_depend_on_threads():
    layout = layout_of(tensor("w", [3, 1_000_003], normal()))
    plan, expected = seedbed.Plan(layout), generate(layout, format="raw")
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda n: plan.numpy("w", threads=n).tobytes(), (1, 2, 7))) == {
            expected
        }


def test_other_threads_run_during_a_fill():
    plan = seedbed.Plan(layout_of(tensor("w", [2048, 2048], "orthogonal")))
    out = np.zeros([2048, 2048], np.float32)
    shard = (0, None, "f32", out.ctypes.data, out.nbytes)
    worker = threading.Thread(target=plan._fill, args=([shard], 0, 1))
    worker.start()
    while not out[0, 0]:
        pass
    assert not out[-1, -1]
    worker.join()
    assert out[-1, -1]


def test_importing_loads_no_array_library():
    script = "import seedbed, sys; print(*{'numpy', 'torch', 'jax', 'ml_dtypes'} & {*sys.modules})"
    assert run(sys.executable, "-c", script) == b"\n"


def test_save_replaces_a_file_whole_or_not_at_all(tmp_path):
    target, link = tmp_path / "plan.json", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            PLAN.save(link)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with target.open() as earlier_reader:
        PLAN.save(link)
        assert earlier_reader.read() == "old"

    assert (target.read_text(), target.stat().st_mode & 0o777) == (PLAN.text, 0o640)
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_save_writes_into_a_pipe():
    reader, writer = os.pipe()
    PLAN.save(f"/dev/fd/{writer}")
    os.close(writer)

    with os.fdopen(reader) as pipe:
        assert pipe.read() == PLAN.text


@pytest.mark.parametrize("spelling", ["fp16", "half", "F16", "torch.float16", "<f2", np.float16])
def test_a_dtype_may_be_spelled_as_in_a_layout(spelling):
    plan = seedbed.Plan({"tensors": [{"name": "w", "shape": [2], "init": "ones"}]})
    assert plan.numpy("w", dtype=spelling).dtype == np.float16


def test_a_dict_may_hold_numbers_that_json_cannot():
    values = {"a": [float("inf"), -np.inf], "b": np.array([2**62 + 1, -(2**62) - 1])}
    tensors = [
        {
            "name": name,
            "shape": [2],
            "dtype": dtype,
            "init": {"type": "data", "values": values[name]},
        }
        for name, dtype in [("a", "f32"), ("b", "i64")]
    ]
    plan = seedbed.Plan({"seed": 2**60 + 1, "tensors": tensors})
    assert plan.seed == 2**60 + 1
    assert all(np.array_equal(plan.numpy(name), values[name]) for name in values)
    assert seedbed.Plan(plan).id == plan.id


def test_a_complex_tensor_is_numpys_complex64():
    plan = seedbed.Plan({"tensors": [{"name": "w", "shape": [2], "dtype": "c64", "init": "ones"}]})
    assert plan.numpy("w").tolist() == [1 + 0j, 1 + 0j]
