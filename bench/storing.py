"""Weights to a durable file."""

import json
import mmap
import os
import shutil
import subprocess
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import save_file

from .compute import CORES
from .product import NORMAL, ROOT, generate
from .programs import daemon
from .turns import Contender, in_turns, timed, warm_memory

SHAPE, TENSORS, BLOCK = (4096, 4096), 64, 4 << 20
SIZE = TENSORS * SHAPE[0] * SHAPE[1] * 4
LAYOUT = json.dumps(
    {"tensors": [{"name": f"w{i}", "shape": SHAPE, "init": NORMAL} for i in range(TENSORS)]}
).encode()
PYTORCH = "PyTorch init, save_file, fsync"


def with_pytorch(path: Path) -> None:
    """The least that PyTorch can do: no modules, and each tensor filled once."""
    std = NORMAL["std"]
    save_file({f"w{i}": torch.empty(SHAPE).normal_(0, std) for i in range(TENSORS)}, path)
    with path.open("rb") as file:
        os.fsync(file.fileno())


def with_dd(path: Path) -> None:
    sizes = [f"bs={BLOCK}", f"count={SIZE // BLOCK}"]
    subprocess.run(
        ["dd", "if=/dev/zero", f"of={path}", *sizes, "conv=fsync", "status=none"], check=True
    )


def plain_write(path: Path) -> None:
    block = os.urandom(1 << 20)
    with path.open("wb", buffering=0) as file:
        for _ in range(SIZE // len(block)):
            file.write(block)
        os.fsync(file.fileno())


def direct_write(path: Path, in_flight: int) -> None:
    """One block that is already made, again and again. Python's lock is free during each write."""
    block = mmap.mmap(-1, 2 * BLOCK, mmap.MAP_PRIVATE)
    block.madvise(mmap.MADV_HUGEPAGE)
    block.write(os.urandom(BLOCK))
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    os.posix_fallocate(fd, 0, SIZE)
    with ThreadPoolExecutor(in_flight) as pool:
        written = pool.map(partial(os.pwrite, fd, memoryview(block)[:BLOCK]), range(0, SIZE, BLOCK))
        if sum(written) != SIZE:
            raise RuntimeError("a direct write was short")
    os.fsync(fd)
    os.close(fd)


def post(address: str) -> None:
    urllib.request.urlopen(f"http://{address}/v1/files", LAYOUT).close()


def from_nothing(folder: Path, work: Callable[[], object]) -> Contender:
    """Each run starts with an empty folder, and a disk that has nothing left to do."""

    def empty() -> None:
        shutil.rmtree(folder)
        folder.mkdir()
        os.sync()
        warm_memory(SIZE)

    return timed(SIZE / 1e9, work, before=empty)


def to_disk() -> None:
    """4 GiB to a synced file. On a disk too slow for the first two goals, the third counts"""
    torch.set_num_threads(CORES)
    with TemporaryDirectory(dir=ROOT / "build") as name, daemon(store=name) as (address, _):
        path = Path(name, "w.safetensors")
        direct = {
            f"direct write, {n} in flight": partial(direct_write, path, n) for n in (2, 6, 16)
        }
        works: dict[str, Callable[[], object]] = {
            "command": partial(generate, LAYOUT, output=str(path)),
            "store": partial(post, address),
            "dd conv=fsync": partial(with_dd, path),
            PYTORCH: partial(with_pytorch, path),
            **direct,
        }
        contenders = {key: from_nothing(Path(name), work) for key, work in works.items()}
        rates = in_turns("GB/s", contenders, rounds=3)
    for ours in ("command", "store"):
        rates.report(ours, "dd conv=fsync", 2)
        rates.report(ours, PYTORCH, 8)
        rates.report(ours, max(direct, key=rates.median), 0.9)


def to_memory() -> None:
    """4 GiB to a file on tmpfs, where the disk is no limit"""
    torch.set_num_threads(CORES)
    with TemporaryDirectory(dir="/dev/shm") as name:
        path = Path(name, "w.safetensors")
        works: dict[str, Callable[[], object]] = {
            "command": partial(generate, LAYOUT, output=str(path)),
            "plain write": partial(plain_write, path),
            PYTORCH: partial(with_pytorch, path),
        }
        contenders = {key: from_nothing(Path(name), work) for key, work in works.items()}
        rates = in_turns("GB/s", contenders, rounds=9)
    rates.report("command", "plain write", 0.9)
    rates.report("command", PYTORCH, 5)
