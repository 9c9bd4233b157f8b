"""The numbers of a row, as docs/reference/probe-report.md defines them. They are taken in f64,
whatever the model's dtype, so that the measuring never overflows, and a block at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Row = dict[str, Any]
_P = ParamSpec("_P")

MASKED = -9999.0  # masks use -1e4, -1e9, the dtype's least number or -inf

_BINS = 32
_F16_INFINITE = 65520.0
_F16_ZERO = 2.0**-25
_STEEP = 0.99  # where tanh's slope is down to 2%
_STEEP_GATE = 2 * math.atanh(_STEEP)  # the input at which a sigmoid's is
_MOST_SINGULAR_SIDE = 4096
_BLOCK_ELEMENTS = 1 << 22


def _unobserved(measure: Callable[_P, Row]) -> Callable[_P, Row]:
    """The recorder's function mode would see each call, which is most of a small layer's time."""

    def run(*args: _P.args, **kwargs: _P.kwargs) -> Row:
        with torch._C.DisableTorchFunction():
            return measure(*args, **kwargs)

    return run


def number(value: Tensor | float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _wide(values: Tensor) -> Tensor:
    return values.detach().double()


def _share(marks: Tensor) -> float:
    return int(marks.count_nonzero()) / marks.numel()


def _blocks(values: Tensor, axis: int = 0) -> Iterator[Tensor]:
    """Copies in f64, cut along an axis, that stay in a CPU's cache or keep a GPU busy."""
    most = 1 << (17 if values.is_cpu else 24)
    length = most * values.shape[axis] // (values.numel() or 1)
    for block in values.detach().split(max(length, 1), axis):  # type: ignore[no-untyped-call]
        yield block.to(torch.float64, copy=True)


def _sums(values: Tensor, *marks: Callable[[Tensor], Tensor]) -> list[float]:
    """The mean and the std, and then the share of the magnitudes that each function marks."""
    flat = values.detach().reshape(-1)
    origin = flat[:1].double()  # from which a constant's std is exactly 0
    totals = origin.new_zeros(2 + len(marks))
    for block in _blocks(flat):
        sizes = block.abs() if marks else block
        counts = [mark(sizes).count_nonzero() for mark in marks]
        block.sub_(origin)
        totals += torch.stack([block.sum(), block.dot(block), *counts])
    offset, square, *shares = (totals / len(flat)).tolist()
    return [float(origin.sum()) + offset, math.sqrt(max(square - offset * offset, 0)), *shares]


def std(values: Tensor) -> float | None:
    return number(_sums(values)[1])


@_unobserved
def moments(values: Tensor) -> Row:
    return dict(zip(("mean", "std"), map(number, _sums(values)), strict=True))


def spread(prefix: str, values: Tensor) -> Row:
    marks = {"f16_flush": lambda sizes: (sizes <= _F16_ZERO) & (sizes != 0)}
    row: Row = {"nonfinite": 0, "f16_overflow": 0}
    if values.numel() and not all(abs(end.item()) < _F16_INFINITE for end in values.aminmax()):
        marks["nonfinite"] = lambda sizes: ~sizes.isfinite()
        marks["f16_overflow"] = lambda sizes: sizes >= _F16_INFINITE
    found = map(number, _sums(values, *marks.values()))
    row |= zip(("mean", "std", *marks), found, strict=True)
    return {f"{prefix}_{key}": value for key, value in row.items()}


def _histogram(values: Tensor) -> Row | None:
    low, high = map(number, torch.aminmax(values.detach()))
    if low is None or high is None:
        return None
    counts = [values.numel()] + [0] * (_BINS - 1)
    if low < high:
        # CUDA's histc has no deterministic form, which a trainer may insist on.
        parts = [block.cpu().histc(_BINS, low, high) for block in _blocks(values.reshape(-1))]
        counts = torch.stack(parts).sum(0).long().tolist()
    return {"low": low, "high": high, "counts": counts}


@_unobserved
def outputs(values: Tensor, batch_axis: int | None) -> Row:
    values = values.detach()
    row = spread("activation", values) | {"histogram": _histogram(values)}
    if batch_axis is not None and values.ndim and values.shape[batch_axis] > 1:
        samples = values.movedim(batch_axis, 0).reshape(values.shape[batch_axis], -1)
        squares = sum(block.sub_(block.mean(0)).square_().sum() for block in _blocks(samples, 1))
        row["signal_std"] = number(math.sqrt(squares / values.numel()))
    return row


def stuck(kind: str, values: Tensor, unit_axis: int) -> Row:
    """The dead or saturated share of an activation's output."""
    values = values.detach()
    if kind == "relu" and values.ndim > 1:
        is_on = (values != 0).movedim(unit_axis, 0).flatten(1).any(1)
        return {"dead": _share(~is_on)}
    if kind == "tanh":
        return {"saturated": _sums(values, lambda sizes: sizes > _STEEP)[2]}
    if kind == "sigmoid":
        return {"saturated": _sums(values, lambda sizes: (2 * sizes - 1).abs() > _STEEP)[2]}
    return {}


def saturated_choices(chances: Tensor, allowed: Tensor, axis: int) -> float | None:
    """Of softmax. Where a mask leaves one choice, as for a causal model's first token, there is
    nothing to saturate."""
    has_choice = allowed.sum(axis) > 1
    is_sure = _wide(chances.amax(axis)) > _STEEP
    return _share(is_sure[has_choice]) if has_choice.any() else None


def saturated_gates(inputs: Tensor, weight: Tensor) -> float:
    """Biases are left out, since some schemes hold gates open with them on purpose."""
    return _share((_wide(inputs) @ _wide(weight).T).abs() > _STEEP_GATE)


def starting_loss(logits: Tensor, axis: int) -> Row:
    """The cross-entropy against labels that are drawn evenly from the classes that no mask bars."""
    if logits.ndim < 2 or logits.shape[axis] < 2 or logits.numel() == 0:
        return {}
    losses = [
        block.logsumexp(1) - block.masked_fill(block < MASKED, math.nan).nanmean(1)
        for block in _blocks(logits.movedim(axis, -1).flatten(0, -2))
    ]
    return {"loss": number(torch.cat(losses).nanmean()), "classes": logits.shape[axis]}


def by_step(values: Tensor, time_axis: int) -> list[float | None]:
    steps = _wide(values).movedim(time_axis, 0).flatten(1)
    return [number(each) for each in steps.std(1, correction=0).tolist()]


def norm(values: Tensor) -> float | None:
    return number(torch.linalg.vector_norm(values.detach(), dtype=torch.float64))


def _classes(matrix: Tensor, groups: int) -> NDArray[np.int64]:
    """A number for each row, which is the same for equal rows of one group."""
    # Adding 0 makes the two zeros one.
    rows = (matrix.detach().cpu() + 0).contiguous().view(torch.uint8).numpy()
    values = np.unique(rows.view(f"V{rows.shape[1]}").ravel(), return_inverse=True)[1]
    return values * groups + np.arange(len(rows)) // (len(rows) // groups)


def equal_units(matrix: Tensor, groups: int) -> float:
    counts = np.unique(_classes(matrix, groups), return_counts=True)[1]
    return int(counts[counts > 1].sum()) / len(matrix)


def twins(matrix: Tensor, gradient: Tensor, groups: int) -> int:
    """How many rows have another's weights and, nearly, its gradient, which is not zero. The
    tolerance is that of sb_count_twins."""
    rows, classes = _wide(gradient).cpu().numpy(), _classes(matrix, groups)
    order = np.lexsort((rows.sum(1), classes))
    rows, classes = rows[order], classes[order]
    tolerance = np.clip(groups / len(rows) / 4, 1e-4, 1e-2)
    distances = np.linalg.norm(np.diff(rows, axis=0), axis=1)
    is_near = (np.diff(classes) == 0) & (distances < tolerance * np.linalg.norm(rows[1:], axis=1))
    return int((np.append(is_near, False) | np.append(False, is_near)).sum())


def singular_values(matrix: Tensor) -> Row:
    """From the smaller Gram matrix, which is several times faster than an SVD."""
    tall = matrix.detach() if matrix.shape[0] > matrix.shape[1] else matrix.detach().T
    side = tall.shape[1]
    if side > _MOST_SINGULAR_SIDE:
        return {}
    gram = tall.new_zeros((side, side), dtype=torch.float64)
    for block in map(_wide, torch.split(tall, _BLOCK_ELEMENTS // side)):
        gram.addmm_(block.T, block)
    if not gram.isfinite().all():
        return {}
    roots = torch.linalg.eigvalsh(gram).clamp(min=0).sqrt()
    return {"singular_min": float(roots[0]), "singular_max": float(roots[-1])}
