"""Reading checkpoints: inspect, verify and --base, beside a plain read."""

import json
import os
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from .product import COMMAND, NORMAL, ROOT, generate, one_tensor
from .turns import in_turns, timed

GOAL = 0.8
PLAIN = "plain read (dd)"
BYTES = 1 << 30
WIDTHS = {"f32": 4, "bf16": 2}


def quietly(*command: str | Path) -> None:
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)


def plain_read(path: Path) -> None:
    """In blocks that stay in the cache, which is as fast as read(2) goes."""
    quietly("dd", f"if={path}", "of=/dev/null", "bs=256K")


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def compare(label: str, path: Path, commands: tuple[str, ...], *, cold: bool) -> None:
    contender = partial(
        timed, path.stat().st_size / 1e9, before=partial(evict, path) if cold else int
    )
    ours = {
        f"{command}, {label}": contender(partial(quietly, COMMAND, command, path))
        for command in commands
    }
    contenders = ours | {PLAIN: contender(partial(plain_read, path))}
    rates = in_turns("GB/s", contenders, rounds=3 if cold else 7)
    for name in ours:
        rates.report(name, PLAIN, GOAL)


def write_f8(path: Path) -> None:
    """A quantized model's weights, which seedbed does not make."""
    block = torch.randn(1 << 22).to(torch.float8_e4m3fn).view(torch.uint8).numpy().tobytes()
    tensor = {"dtype": "F8_E4M3", "shape": [BYTES], "data_offsets": [0, BYTES]}
    header = json.dumps({"w": tensor}).encode()
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.writelines([block] * (BYTES // len(block)))
        os.fsync(file.fileno())


def read_files(*, cold: bool) -> None:
    with TemporaryDirectory(dir=ROOT / "build") as folder:
        drawn, kept = Path(folder, "drawn.safetensors"), Path(folder, "kept.safetensors")
        for dtype, width in WIDTHS.items():
            layout = one_tensor([BYTES // width], NORMAL, dtype)
            generate(layout, output=str(drawn))
            compare(dtype, drawn, ("inspect", "verify"), cold=cold)
        Path(folder, "layout.json").write_bytes(layout)
        quietly(COMMAND, "generate", Path(folder, "layout.json"), "--base", drawn, "-o", kept)
        compare("kept from a base", kept, ("verify",), cold=cold)
        write_f8(drawn)
        compare("F8", drawn, ("inspect",), cold=cold)


def from_page_cache() -> None:
    """inspect and verify on 1 GiB in the page cache"""
    read_files(cold=False)


def from_disk() -> None:
    """inspect and verify on 1 GiB that the page cache does not have"""
    read_files(cold=True)


def verify_beside_generate() -> None:
    """verify beside making the same weights and reading nothing, which it cannot outrun"""
    with TemporaryDirectory(dir=ROOT / "build") as folder:
        path = Path(folder, "drawn.safetensors")
        for dtype, width in WIDTHS.items():
            layout = one_tensor([BYTES // width], NORMAL, dtype)
            generate(layout, output=str(path))
            contenders = {
                f"verify, {dtype}": timed(BYTES / 1e9, partial(quietly, COMMAND, "verify", path)),
                "generate to /dev/null": timed(BYTES / 1e9, partial(generate, layout)),
            }
            in_turns("GB/s", contenders).report(f"verify, {dtype}", "generate to /dev/null")
