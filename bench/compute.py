"""Making values: one thread, all cores, and shards."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from . import mkl
from .product import NORMAL, TRUNCATED, UNIFORM, fill, generate, one_tensor
from .turns import Contender, in_turns, timed

ELEMENTS = 1 << 29
CHUNK_ELEMENTS = 1 << 16  # the command's own buffer holds this many f32
CORES = len(os.sched_getaffinity(0))


def command(layout: bytes, count: int, *flags: str, threads: int = 1) -> Contender:
    return timed(count / 1e9, partial(generate, layout, "--threads", str(threads), *flags))


def one_thread() -> None:
    """one thread: the command, start-up included, beside peers that refill a 256 KiB buffer"""
    cpu = Path("/proc/cpuinfo").read_text()
    boost = 2 if "AuthenticAMD" in cpu and "avx512f" in cpu else 1
    torch.set_num_threads(1)
    buffer = np.empty(CHUNK_ELEMENTS, np.float32)
    tensor = torch.from_numpy(buffer)
    peer = partial(timed, CHUNK_ELEMENTS / 1e9, repeat=1000)
    ours = {
        f"{init['type']} {dtype}": command(one_tensor([ELEMENTS], init, dtype), ELEMENTS)
        for init in (NORMAL, TRUNCATED, UNIFORM)
        for dtype in ("f32", "bf16")
    }
    peers = {
        f"oneMKL {generator} {kind}": peer(mkl.filler(generator, buffer, normal=kind == "normal"))
        for generator in mkl.GENERATORS
        for kind in ("normal", "uniform")
    }
    peers["PyTorch normal_"] = peer(partial(tensor.normal_, 0, 0.02))
    rates = in_turns("G/s", ours | peers)
    for name in ours:
        kind = "uniform" if name.startswith("uniform") else "normal"
        fastest = max((f"oneMKL {g} {kind}" for g in mkl.GENERATORS), key=rates.median)
        rates.report(name, fastest, boost * (2 if kind == "normal" else 1))
        if kind == "normal":
            rates.report(name, "PyTorch normal_", boost * 4)
    for init in (NORMAL, TRUNCATED, UNIFORM):
        pair = [f"{init['type']} {dtype}" for dtype in ("bf16", "f32")]
        in_turns("G/s", {name: ours[name] for name in pair}, rounds=21).report(pair[0], pair[1], 1)


def all_cores() -> None:
    """all cores: beside cores x one thread, or memset if that is lower"""
    count = 4 * ELEMENTS
    layout = one_tensor([count], NORMAL)
    single = command(one_tensor([ELEMENTS], NORMAL), CORES * ELEMENTS)
    ours, ideal = f"command, {CORES} threads", f"{CORES} x one thread"
    contenders = {ours: command(layout, count, threads=CORES), ideal: single}
    in_turns("G/s", contenders).report(ours, ideal, 0.9)

    memory = np.ones(1 << 28, np.float32)
    amount = memory.size / 1e9
    with ThreadPoolExecutor(CORES) as pool:
        shares = np.array_split(memory.view(np.uint8), CORES)
        memset = timed(amount, lambda: list(pool.map(lambda share: share.fill(1), shares)))
        for init in (NORMAL, UNIFORM):
            read = partial(fill, memory, one_tensor([memory.size], init))
            ours = f"library, {init['type']} into 1 GiB"
            contenders = {
                ours: timed(amount, partial(read, CORES)),
                ideal: timed(CORES * amount, partial(read, 1)),
                "memset": memset,
            }
            rates = in_turns("G/s", contenders)
            for peer in (ideal, "memset"):
                is_limit = peer == min(ideal, "memset", key=rates.median)
                rates.report(ours, peer, 0.9 if is_limit else None)

    for size in (1 << 20, 4 << 20, 16 << 20):  # each call starts its own threads
        part = memory[: size // 4]
        read = partial(fill, part, one_tensor([part.size], NORMAL))
        ours, repeat = f"library, calls of {size >> 20} MiB", (64 << 20) // size
        contenders = {
            ours: timed(part.size / 1e9, partial(read, CORES), repeat=repeat),
            ideal: timed(CORES * part.size / 1e9, partial(read, 1), repeat=repeat),
        }
        in_turns("G/s", contenders).report(ours, ideal)


def shards() -> None:
    """column shards: one thread, beside the same count in one run"""
    for init in (NORMAL, UNIFORM):
        contenders = {"contiguous": command(one_tensor([ELEMENTS], init), ELEMENTS)}
        for width, start, stop in ((4096, 512, 640), (5001, 1003, 1134), (8192, 1024, 2048)):
            rows = ELEMENTS // (stop - start)
            contenders[f"{init['type']} :,{start}:{stop} of {width}"] = command(
                one_tensor([rows, width], init),
                rows * (stop - start),
                "--slice",
                f":,{start}:{stop}",
            )
        rates = in_turns("G/s", contenders, rounds=5)
        for name in list(contenders)[1:]:
            rates.report(name, "contiguous", 0.7)
