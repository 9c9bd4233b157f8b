"""The built command and library, called as their users call them."""

import ctypes
import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from seedbed._library import library as LIBRARY

ROOT = Path(__file__).resolve().parent.parent
COMMAND = ROOT / "build/seedbed"

Json = dict[str, Any]
NORMAL: Json = {"type": "normal", "std": 0.02}
TRUNCATED: Json = {"type": "truncated_normal", "std": 0.02}
UNIFORM: Json = {"type": "uniform", "bound": 0.05}


def one_tensor(shape: list[int], init: Json | str, dtype: str = "f32") -> bytes:
    tensor = {"name": "w", "shape": shape, "init": init}
    return json.dumps({"dtype": dtype, "tensors": [tensor]}).encode()


def generate(layout: bytes, *flags: str, output: str = "/dev/null") -> None:
    subprocess.run([COMMAND, "generate", "-", "-o", output, *flags], input=layout, check=True)


class Options(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint),
        *((name, ctypes.c_char_p) for name in ("format", "dtype", "tensor", "slice")),
        ("cache", ctypes.c_void_p),
    )


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"libseedbed gave status {status}")


@contextmanager
def parsed(layout: bytes) -> Iterator[ctypes.c_void_p]:
    plan = ctypes.c_void_p()
    check(LIBRARY.sb_plan_parse(ctypes.byref(plan), layout, ctypes.c_size_t(len(layout)), None))
    yield plan
    LIBRARY.sb_plan_free(plan)


def fill(out: NDArray[Any], layout: bytes, threads: int, box: str | None = None) -> None:
    """Resolve a layout and read its raw bytes, or a box of its one tensor, into an array."""
    options = Options(1, b"raw", slice=box and box.encode())
    file = ctypes.c_void_p()
    zero = ctypes.c_uint64(0)
    with parsed(layout) as plan:
        check(LIBRARY.sb_file_open(ctypes.byref(file), plan, ctypes.byref(options), None))
        address, length = ctypes.c_void_p(out.ctypes.data), ctypes.c_size_t(out.nbytes)
        check(LIBRARY.sb_file_read(address, file, zero, zero, length, threads, None))
        LIBRARY.sb_file_free(file)
