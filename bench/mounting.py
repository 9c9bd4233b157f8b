"""A mounted model, beside the same file cold from the disk."""

import mmap
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from .checkpoints import WIDTHS, evict, plain_read
from .product import COMMAND, NORMAL, ROOT, generate, one_tensor
from .programs import mebibytes
from .turns import in_turns, timed, verdict, warm_memory

BYTES = 1 << 30
MOST_MEBIBYTES = 100


@contextmanager
def mounted(layout: Path, folder: Path) -> Iterator[int]:
    """The command's process id, once the folder can be read."""
    command: list[str | Path] = [COMMAND, "mount", layout, folder]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr is not None
            if not any("seedbed: mounted" in line for line in process.stderr):
                raise RuntimeError(f"seedbed mount {layout} {folder} failed")
            yield process.pid
        finally:
            process.terminate()


def mapped_read(path: Path) -> None:
    """Touches each page, as a loader that copies its tensors does."""
    np.memmap(path, mode="c")[:: mmap.PAGESIZE].sum()


def _start_cold(path: Path) -> None:
    evict(path)
    warm_memory(2 * BYTES)


def llama_405b() -> str:
    sizes = {"80": "126", "8192": "16384", "28672": "53248"}
    layout = (ROOT / "examples/llama-3-70b.json").read_text()
    return re.sub(r"\d+", lambda size: sizes.get(size[0], size[0]), layout)


def compare(dtype: str, scratch: Path) -> None:
    """A mount of zeros shows the most that the kernel lets any mount do."""
    layout, zeros, written = (scratch / name for name in ("layout.json", "zeros.json", "written"))
    layout.write_bytes(one_tensor([BYTES // WIDTHS[dtype]], NORMAL, dtype))
    zeros.write_bytes(one_tensor([BYTES // WIDTHS[dtype]], "zeros", dtype))
    generate(layout.read_bytes(), output=str(written))
    with mounted(layout, scratch / "m") as pid, mounted(zeros, scratch / "z"):
        for way, read in (("read", plain_read), ("mmap", mapped_read)):
            ours, disk, ceiling = f"mount, {dtype}, {way}", f"disk, {way}", f"mount of zeros, {way}"
            paths = {
                ours: scratch / "m/model.safetensors",
                disk: written,
                ceiling: scratch / "z/model.safetensors",
            }
            contenders = {
                name: timed(BYTES / 1e9, partial(read, path), before=partial(_start_cold, path))
                for name, path in paths.items()
            }
            rates = in_turns("GB/s", contenders, rounds=5)
            rates.report(ours, disk, 1)
            rates.report(ours, ceiling)
        peak = mebibytes(pid)
    outcome = verdict(MOST_MEBIBYTES, peak <= MOST_MEBIBYTES)
    print(f"  the mount's peak memory: {peak:.0f} MiB  {outcome}")


def mount() -> None:
    """1 GiB from a mount, and from the disk, with neither in the page cache"""
    with TemporaryDirectory(dir=ROOT / "build") as name:
        for dtype in WIDTHS:
            compare(dtype, Path(name))

        layout, folder = Path(name, "layout.json"), Path(name, "m")
        layout.write_text(llama_405b())
        start = time.perf_counter()
        with mounted(layout, folder) as pid:
            size = sum(path.stat().st_size for path in folder.iterdir())
            seconds = time.perf_counter() - start
            print(
                f"  Llama-3-405B: {size / 1e9:.0f} GB mounted and listed in {seconds:.2f} s, "
                f"in {mebibytes(pid):.0f} MiB"
            )
