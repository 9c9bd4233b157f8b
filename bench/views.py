"""Views, beside a plain tensor of the same shape."""

import json
import math
from functools import partial

import numpy as np

from .product import NORMAL, Json, fill, one_tensor
from .programs import daemon
from .serving import curl, plan_url
from .turns import in_turns, timed

SIZES = {"f32": 4, "bf16": 2}
TRANSPOSE: list[Json] = [{"permute": [1, 0]}]
HEADS: list[Json] = [
    {"reshape": [112, 64, 2, 4096]},
    {"permute": [0, 2, 1, 3]},
    {"reshape": [14336, 4096]},
]

# The source's shape, the steps, the view's shape, how many such tensors, and the goal.
VIEWS: dict[str, tuple[list[int], list[Json], list[int], int, float]] = {
    "copy": ([14336, 4096], [], [14336, 4096], 1, 0.9),
    "slice of columns": ([14336, 12288], [{"slice": ":,4096:8192"}], [14336, 4096], 1, 0.9),
    "head permutation": ([14336, 4096], HEADS, [14336, 4096], 1, 0.9),
    "transpose": ([14336, 4096], TRANSPOSE, [4096, 14336], 1, 0.6),
    "OIHW to HWIO": ([512, 512, 3, 3], [{"permute": [2, 3, 1, 0]}], [3, 3, 512, 512], 24, 0.4),
}
MAPS: dict[str, Json | str] = {"clamp": {"clamp": [-0.01, 0.01]}, "exp": "exp"}


def view(source: str, steps: list[Json]) -> Json:
    return {"type": "view", "source": source, "steps": steps}


def layout_of(tensors: list[Json], sources: list[Json], dtype: str) -> bytes:
    return json.dumps({"dtype": dtype, "tensors": tensors, "sources": sources}).encode()


def drawn(shapes: list[list[int]]) -> list[Json]:
    return [{"name": f"s{i}", "shape": shape, "init": NORMAL} for i, shape in enumerate(shapes)]


def viewing(shapes: list[list[int]], steps: list[Json]) -> list[Json]:
    return [
        {"name": f"v{i}", "shape": shape, "init": view(f"s{i}", steps)}
        for i, shape in enumerate(shapes)
    ]


def stack_of_experts(experts: int, rows: int, dtype: str) -> bytes:
    """Each expert's gate and up matrices, from sources of their own."""
    parts = [
        {"slice": f"{i // 2},{i % 2 * rows}:{(i % 2 + 1) * rows}", "init": view(f"s{i}", [])}
        for i in range(2 * experts)
    ]
    stack = {"name": "w", "shape": [experts, 2 * rows, 512], "init": "zeros", "parts": parts}
    return layout_of([stack], drawn([[rows, 512]] * 2 * experts), dtype)


def beside_plain(name: str, layout: bytes, count: int, dtype: str, goal: float | None) -> None:
    memory = np.ones(count * SIZES[dtype], np.uint8)
    layouts = {f"{name}, {dtype}": layout, "plain": one_tensor([count], NORMAL, dtype)}
    contenders = {
        key: timed(count / 1e9, partial(fill, memory, each, 1)) for key, each in layouts.items()
    }
    in_turns("G/s", contenders).report(f"{name}, {dtype}", "plain", goal)


def views() -> None:
    """views: one thread into memory, resolving included, beside a plain normal of that size"""
    for dtype in SIZES:
        for name, (source, steps, shape, copies, goal) in VIEWS.items():
            layout = layout_of(viewing([shape] * copies, steps), drawn([source] * copies), dtype)
            beside_plain(name, layout, copies * math.prod(shape), dtype, goal)
        for name, step in MAPS.items():
            shape = [4096, 4096]
            tensor = {"name": "v", "shape": shape, "init": view("s0", []) | {"map": [step]}}
            layout = layout_of([tensor], drawn([shape]), dtype)
            beside_plain(f"a map of {name}", layout, math.prod(shape), dtype, None)
    for experts in (8, 512):
        layout = stack_of_experts(experts, (1 << 18) // experts, "bf16")
        beside_plain(f"a stack of {2 * experts} parts", layout, 1 << 28, "bf16", None)


def transposed_download() -> None:
    """one download by curl of two layers of Llama-3-8B in bf16, each matrix transposed"""
    attention = [[4096, 4096], [1024, 4096], [1024, 4096], [4096, 4096]]
    shapes = 2 * [*attention, [14336, 4096], [14336, 4096], [4096, 14336]]
    turned = viewing([shape[::-1] for shape in shapes], TRANSPOSE)
    layouts = {
        "transposed": layout_of(turned, drawn(shapes), "bf16"),
        "plain": layout_of(drawn(shapes), [], "bf16"),
    }
    with daemon() as (address, _):
        contenders = {
            name: curl(f"{plan_url(address, layout)}/weights") for name, layout in layouts.items()
        }
        in_turns("GB/s", contenders).report("transposed", "plain", 0.5)
