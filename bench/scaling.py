"""Time and memory at the usual size, and at ten times that."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from .product import COMMAND, NORMAL, ROOT
from .programs import cost

Command = list[str | Path]

IN_PYTHON = """
import sys, seedbed
plan = seedbed.Plan(sys.argv[1])
for name in plan: plan.numpy(name)
"""


def many_tensors(folder: Path, times: int) -> Iterator[tuple[str, Command]]:
    """140,000 tensors"""
    layout, shards = folder / "layout.json", folder / "shards"
    tensors = [
        {"name": f"layers.{i // 1000}.experts.{i % 1000}.weight", "shape": [8, 16], "init": NORMAL}
        for i in range(140_000 * times)
    ]
    layout.write_text(json.dumps({"tensors": tensors}))
    yield "plan", [COMMAND, "plan", layout]
    yield "generate, raw", [COMMAND, "generate", layout, "--format=raw", "-o", "/dev/null"]
    yield "generate, sharded", [COMMAND, "generate", layout, "--shard-size=5GB", "-o", shards]
    yield "verify", [COMMAND, "verify", shards]
    yield "inspect", [COMMAND, "inspect", shards]
    yield "publish", [COMMAND, "publish", layout, "--name=a/b", "--store", folder / "store"]
    yield "Plan.numpy on each", [sys.executable, "-c", IN_PYTHON, layout]


def many_bytes(folder: Path, times: int) -> Iterator[tuple[str, Command]]:
    """Llama-3-8B"""
    layout = folder / "layout.json"
    text = (ROOT / "examples/llama-3-8b.json").read_text()
    layout.write_text(text.replace('"count": 32', f'"count": {32 * times}'))
    yield "generate", [COMMAND, "generate", layout, "-o", "/dev/null"]


def ten_times() -> None:
    """the usual size, and ten times it: seconds and MiB, one run each"""
    for jobs in (many_tensors, many_bytes):
        costs: dict[str, list[tuple[float, float]]] = {}
        for times in (1, 10):
            with TemporaryDirectory(dir=ROOT / "build") as folder:
                for name, command in jobs(Path(folder), times):
                    costs.setdefault(name, []).append(cost(*command))
        for name, (usual, large) in costs.items():
            print(
                f"  {f'{jobs.__doc__}: {name}':38} {usual[0]:6.2f} s, {large[0]:6.2f} s "
                f"({large[0] / usual[0]:4.1f}x)  {usual[1]:5.0f} MiB, {large[1]:5.0f} MiB",
                flush=True,
            )
