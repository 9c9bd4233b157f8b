"""Awkward inputs through every interface, beside PyTorch making as many values in place."""

import http.client
import itertools
import json
import math
import random
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np
import torch

import seedbed
import seedbed.torch
from seedbed.torch._fill import DTYPES

from .compute import CORES
from .product import NORMAL, TRUNCATED, UNIFORM, Json, fill, generate
from .programs import daemon
from .turns import in_turns, timed

Fill = Callable[[torch.Tensor], object]

SEEDS = itertools.count()  # or the daemon would keep the plan and its matrices between rounds


class Case(NamedTuple):
    title: str
    shapes: list[list[int]]
    init: Json | str = NORMAL
    peer: Fill = partial(torch.nn.init.normal_, std=0.02)
    dtype: str = "f32"
    parts: tuple[Json, ...] = ()
    slice: str | None = None


def _striped(tensor: torch.Tensor) -> None:
    tensor.normal_(0, 0.02)[:, 5:9].zero_()


def cases() -> Iterator[Case]:
    generator = random.Random(1)
    small = [[generator.randint(1, 40), generator.randint(1, 13)] for _ in range(20_000)]
    yield Case("3 x 5", [[3, 5]])
    yield Case("257 x 129", [[257, 129]])
    for dtype in ("f64", "f32", "f16", "bf16"):
        yield Case(f"4099 x 8191, {dtype}", [[4099, 8191]], dtype=dtype)
    yield Case("the same, i32 ones", [[4099, 8191]], "ones", torch.nn.init.ones_, "i32")
    yield Case(
        "the same, with zero columns",
        [[4099, 8191]],
        peer=_striped,
        parts=({"slice": ":,5:9", "init": "zeros"},),
    )
    yield Case(
        "509 x 257 x 3 x 3, truncated",
        [[509, 257, 3, 3]],
        TRUNCATED,
        partial(torch.nn.init.trunc_normal_, std=0.02, a=-0.04, b=0.04),
    )
    yield Case("333 x 777, orthogonal", [[333, 777]], "orthogonal", torch.nn.init.orthogonal_)
    yield Case(
        "20,000 small tensors", small, UNIFORM, partial(torch.nn.init.uniform_, a=-0.05, b=0.05)
    )
    for columns in ("7:8", "7:10", "7:38"):
        yield Case(f"columns {columns} of 2,000,003 x 61", [[2_000_003, 61]], slice=f":,{columns}")


def download(connection: http.client.HTTPConnection, target: str, layout: bytes) -> None:
    seed = next(SEEDS)
    connection.request("POST", f"{target}&seed={seed}", layout + b" " * seed)
    response = connection.getresponse()
    if response.status != 200:
        raise RuntimeError(response.read())
    block = bytearray(min(1 << 20, response.length or 0))
    while response.readinto(block):
        pass


def jobs(case: Case, connection: http.client.HTTPConnection) -> dict[str, Callable[[], object]]:
    tensors = [
        {"name": f"w{i}", "shape": shape, "init": case.init, "parts": case.parts}
        for i, shape in enumerate(case.shapes)
    ]
    layout = json.dumps({"dtype": case.dtype, "tensors": tensors}).encode()
    plan = seedbed.Plan(layout)
    options = {"format": "raw"} | ({"tensor": "w0", "slice": case.slice} if case.slice else {})
    shapes = [list(plan.numpy("w0", slice=case.slice).shape)] if case.slice else case.shapes
    dtype = next(dtype for dtype, name in DTYPES.items() if name == case.dtype)
    state = {f"w{i}": torch.ones(shape, dtype=dtype) for i, shape in enumerate(shapes)}
    memory = np.ones(sum(map(math.prod, shapes)) * dtype.itemsize, np.uint8)
    return {
        "PyTorch": lambda: list(map(case.peer, state.values())),
        "command": partial(generate, layout, *(f"--{k}={v}" for k, v in options.items())),
        "HTTP": partial(download, connection, f"/v1/weights?{urlencode(options)}", layout),
        "C": partial(fill, memory, layout, CORES, case.slice),
        "Python": partial(plan.numpy, "w0", slice=case.slice)
        if case.slice
        else partial(seedbed.torch.init_, state, plan),
    }


def interfaces() -> None:
    """each interface on all cores: milliseconds, and how many times as fast as PyTorch"""
    torch.set_num_threads(CORES)
    with daemon() as (address, _), closing(http.client.HTTPConnection(address)) as connection:
        for case in cases():
            repeat = 50 if sum(map(math.prod, case.shapes)) < 100_000 else 1
            work = jobs(case, connection)
            contenders = {name: timed(1e-3, job, repeat=repeat) for name, job in work.items()}
            rates = in_turns("/ms", contenders, rounds=5)
            cells = (
                f"{name} {1 / rates.median(name):.3g} ({rates.ratio(name, 'PyTorch'):.2g}x)"
                for name in work
            )
            print(f"  {case.title:32}", *(f"{cell:26}" for cell in cells), flush=True)
