"""Regions, and numbers that the constructor computed, as a plan's initializers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..._library import Box
from .distributions import Init
from .views import whole

_MOST_RUNS = 256


def _literal(number: float) -> float | str:
    """JSON has no infinity, and its numbers lose the digits of large integers."""
    is_exact = math.isfinite(number) if isinstance(number, float) else abs(number) < 2**53
    return number if is_exact else str(number)


def _shortest(table: torch.Tensor) -> list[Any]:
    """The numbers in the fewest digits that give them back: half as many as an f64 prints."""
    is_half = table.dtype in (torch.float16, torch.bfloat16)
    # A copy, since NumPy would leave the model's storage unable to be resized.
    array = table.to(torch.float32 if is_half else table.dtype, copy=True).numpy().ravel()
    if array.dtype == np.float32:
        array = exact = array.astype(np.float64)
        with np.errstate(all="ignore"):
            exponent = np.floor(np.log10(np.abs(exact)))
            for digits in (9, 8, 7, 6):
                # A power of ten is exact up to 22, and then the quotient is the decimal's nearest.
                power = np.clip(np.nan_to_num(digits - 1 - exponent), 0, 22)
                scale = np.array([float(10**n) for n in range(23)])[power.astype(int)]
                short = np.rint(exact * scale) / scale
                array = np.where(short.astype(np.float32) == exact, short, array)
    numbers: list[Any] = array.tolist()
    is_plain = array.dtype == bool or (np.abs(array.astype(np.float64)) < 2**53).all()
    return numbers if is_plain else [_literal(number) for number in numbers]


def constant(number: torch.Tensor) -> Init:
    return {"type": "constant", "value": _shortest(number)[0]}


def _bits(table: torch.Tensor) -> torch.Tensor:
    """Tells the two zeros apart."""
    widths = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return table.view(widths[table.element_size()])


def stripes(table: torch.Tensor, box: Box) -> list[tuple[Box, Init]] | None:
    """A table that varies along one axis at most, as a few constants. Mamba's decays are such."""
    bits = _bits(table)
    varying = [a for a in range(table.ndim) if not (bits == bits.narrow(a, 0, 1)).all()]
    if not varying:
        return [(box, constant(table[(0,) * table.ndim]))]
    axis = varying[0]
    index = tuple(slice(None) if a == axis else 0 for a in range(table.ndim))
    starts = [0, *(torch.nonzero(bits[index][1:] != bits[index][:-1]).flatten() + 1).tolist()]
    if len(varying) > 1 or len(starts) > min(_MOST_RUNS, table.numel() // 16):
        return None
    origin = box[axis][0]
    return [
        ((*box[:axis], (origin + a, origin + b), *box[axis + 1 :]), constant(table[index][a]))
        for a, b in zip(starts, [*starts[1:], table.shape[axis]], strict=True)
    ]


def data(table: torch.Tensor) -> Init:
    return {"type": "data", "values": _shortest(table)}


def entry(shape: Sequence[int], regions: Sequence[tuple[Box, Init]]) -> dict[str, Any]:
    """A tensor's `init` and `parts`."""
    has_base = regions[0][0] == whole(tuple(shape))
    parts = [
        {"slice": ",".join(f"{start}:{stop}" for start, stop in box), "init": init}
        for box, init in regions[has_base:]
    ]
    return {"init": regions[0][1] if has_base else "zeros", **({"parts": parts} if parts else {})}
