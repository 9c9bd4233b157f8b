"""Loading or using the library changes nothing in its host, and it copes with a cluster's hosts."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from harness import SEEDBED, generate, layout_of, normal, run, tensor

CPUS = os.sched_getaffinity(0)
MATRIX = layout_of(tensor("w", [300, 300], "orthogonal"))
PRELUDE = f"""
import ctypes, json, os, signal, sys, threading

def use():
    import seedbed
    seedbed.Plan({MATRIX}).numpy("w", threads=3)
    layer = {{"name": "a", "type": "linear", "in": 9, "out": 9}}
    seedbed.probe({{"input": [9], "layers": [layer]}}, threads=3)

def threads():
    return set(map(int, os.listdir("/proc/self/task")))
"""


def python(script, **variables):
    """What a script prints, as JSON. NumPy's own BLAS starts no thread."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}
    environment = inherited | {"OPENBLAS_NUM_THREADS": "1"} | variables
    return json.loads(run(sys.executable, "-c", PRELUDE + script, env=environment))


@pytest.mark.parametrize("binary", ["libseedbed.so", "seedbed"])
def test_nothing_links_blas(binary):
    linked = run("ldd", SEEDBED.with_name(binary)).decode()
    assert "libnettle" in linked
    assert not any(name in linked for name in ("blas", "lapack", "gfortran"))


def test_the_host_keeps_its_cpus_its_threads_and_its_libraries():
    script = """
def state():
    names = ["libgomp.so.1", "libopenblas.so.0"]
    libc = ctypes.CDLL(None)
    libc.getenv.restype = ctypes.c_char_p
    return {
        "cpus": sorted(os.sched_getaffinity(0)),
        "threads": len(threads()),
        "loaded": [name for name in names if libc.dlopen(name.encode(), os.RTLD_NOLOAD | 1)],
        "symbols": [hasattr(libc, name) for name in ("GOMP_parallel", "cblas_dgemm")],
        "variable": libc.getenv(b"OMP_NUM_THREADS"),
    }

before = state()
use()
print(json.dumps([before, state()]))
"""
    before, after = python(script, OMP_PROC_BIND="true")
    assert (before["cpus"], before["loaded"]) == (sorted(CPUS), [])
    assert after == before


# Starts the workers of the host's libgomp, which a forked child will not have.
START_OPENMP = """
gomp = ctypes.CDLL("libgomp.so.1", os.RTLD_GLOBAL)
gomp.GOMP_parallel(ctypes.CDLL(None).free, None, 3, 0)
"""


def test_the_hosts_openmp_keeps_its_workers_and_its_count():
    script = """
gomp.omp_set_num_threads(5)
workers = threads()
use()
if os.fork() == 0:
    os._exit(0)
os.wait()
print(json.dumps([len(workers), workers <= threads(), gomp.omp_get_max_threads()]))
"""
    assert python(START_OPENMP + script) == [3, True, 5]


@pytest.mark.parametrize("first_use", ["", "use()"])
def test_a_child_of_a_host_with_openmp_can_fill_and_fork(first_use):
    script = """
for generation in range(2):
    if os.fork() != 0:
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]) != 0)
    signal.alarm(60)
    use()
print("true")
"""
    assert python(START_OPENMP + first_use + script)


def test_our_threads_are_not_bound_with_the_hosts_main_thread():
    """A sink runs on any of the library's threads, so it can ask them."""
    layout = json.dumps(layout_of(tensor("w", [1 << 24], normal()))).encode()
    script = f"""
ctypes.CDLL("libgomp.so.1")
library = ctypes.CDLL(os.environ["SEEDBED_LIBRARY"])
plan, file, others = ctypes.c_void_p(), ctypes.c_void_p(), set()
library.sb_plan_parse(ctypes.byref(plan), {layout}, ctypes.c_size_t({len(layout)}), None)
library.sb_file_open(ctypes.byref(file), plan, None, None)

@ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)
def sink(*_):
    if threading.get_native_id() != os.getpid():
        others.update(os.sched_getaffinity(0))
    return 0

streams = 0  # several, since a helper is kept off its caller's CPU for a moment as it starts
while streams < 5 or not others:
    library.sb_file_stream(file, ctypes.c_uint64(0), 4, sink, None, None)
    streams += 1
print(json.dumps([len(os.sched_getaffinity(0)), library.sb_default_threads(), sorted(others)]))
"""
    unbound = python("print(ctypes.CDLL(os.environ['SEEDBED_LIBRARY']).sb_default_threads())")
    assert python(script, OMP_PROC_BIND="true") == [1, unbound, sorted(CPUS)]


@pytest.mark.parametrize("binding", ["OMP_PROC_BIND=true", "OMP_PLACES=cores"])
def test_the_daemon_keeps_all_its_cpus(start_daemon, binding):
    daemon = start_daemon("--threads=2", **dict([binding.split("=")]))
    layout = json.dumps(MATRIX)
    run("curl", "-fsS", "--noproxy", "*", "--data", layout, f"{daemon.url}/v1/weights")
    masks = []
    for task in Path(f"/proc/{daemon.process.pid}/task").iterdir():
        try:
            masks.append(os.sched_getaffinity(int(task.name)))
        except ProcessLookupError:  # the request's own has ended
            continue
    assert len(masks) > 2
    assert all(mask == CPUS for mask in masks)


def test_more_threads_than_blas_has_buffers_make_the_same_matrices():
    layout = layout_of(*(tensor(f"w{i}", [256, 256], "orthogonal") for i in range(200)))
    command = [SEEDBED, "generate", "-", "-o", "-", "--threads=200"]
    result = subprocess.run(command, input=json.dumps(layout).encode(), capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout == generate(layout, threads=2)


def test_a_limit_on_address_space_gives_the_matrix_or_an_error():
    statuses = set()
    for mebibytes in range(100, 800, 50):
        result = subprocess.run(
            [SEEDBED, "generate", "-", "-o", "-", "--threads=2"],
            input=json.dumps(MATRIX).encode(),
            capture_output=True,
            timeout=60,
            preexec_fn=lambda size=mebibytes << 20: resource.setrlimit(
                resource.RLIMIT_AS, (size, size)
            ),
        )
        statuses.add(result.returncode)
        if result.returncode == 0:
            assert result.stdout == generate(MATRIX)
        else:
            assert b"ulimit -v" in result.stderr
    assert statuses == {0, 1}


@pytest.mark.parametrize(
    "call",
    [
        "plan.numpy('square', threads=1)",
        "plan.numpy('tall', threads=2)",
        "seedbed.probe(deep, batch_size=4096)",
    ],
)
def test_ctrl_c_stops_a_call_and_the_next_one_works(call):
    """Each call would take many seconds of CPU time. The signal comes after a tenth of one."""
    script = f"""
import seedbed, time
shapes = {{"square": [8192, 8192], "tall": [100_000, 1024]}}
tensors = [dict(name=name, shape=shape, init="orthogonal") for name, shape in shapes.items()]
plan = seedbed.Plan({{"tensors": tensors}})
layer = {{"name": "a", "type": "linear", "in": 1024, "out": 1024}}
stack = {{"name": "r", "type": "repeat", "count": 50, "layers": [layer]}}
deep = {{"input": [1024], "layers": [stack]}}
signal.signal(signal.SIGPROF, signal.default_int_handler)
began = time.process_time()
signal.setitimer(signal.ITIMER_PROF, 0.1)
try:
    {call}
except KeyboardInterrupt:
    print(time.process_time() - began)
use()
"""
    assert python(script) < 2
