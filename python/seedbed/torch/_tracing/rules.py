"""Describes the results of PyTorch's operations, where that can be done without running them."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .._fill import DTYPES
from . import values
from .calls import Call, swapped
from .distributions import Init, affine
from .regions import Region, overlaid
from .steps import X, rounded, steps_of
from .values import UNSET, Drawn, Given, Value, kind
from .views import View, whole

Reader = Callable[[torch.Tensor], list[Region]]


class Output(NamedTuple):
    """A tensor that an operation would make, or write."""

    regions: list[Region]
    dtype: torch.dtype
    like: torch.Tensor | None = None  # whose order in memory it takes


def _only(tensor: torch.Tensor, read: Reader) -> Value | None:
    (_, value), *rest = read(tensor)
    return None if rest or tensor.is_complex() else value


def _number(given: Any, read: Reader) -> Any:
    """The one number that an argument stands for, or None."""
    if not isinstance(given, torch.Tensor):
        return given
    value = _only(given, read)
    return value.init.get("value") if isinstance(value, Given) and value.init else None


def fill_of(call: Call, read: Reader) -> Init | None:
    """For an operation whose result depends on no tensor's elements."""
    name = call.name.removeprefix("new_").removesuffix("_like")
    if name in ("empty", "empty_strided", "empty_permuted"):
        return UNSET.init
    if name in ("zero", "zeros", "ones"):
        return {"type": "constant", "value": int(name == "ones")}
    if name in ("fill", "full"):
        number = _number(call.named["value" if name == "fill" else "fill_value"], read)
        return None if number is None else values.constant(number).init
    if name in ("rand", "uniform"):
        low, high = call.named.get("from", 0.0), call.named.get("to", 1.0)
        if low == high:
            return values.constant(low).init
        return {"type": "uniform", "low": low, "high": high} if low < high else None
    if name in ("randn", "normal"):
        mean = _number(call.named.get("mean", 0.0), read)
        std = _number(call.named.get("std", 1.0), read)
        is_one_shape = len({tensor.shape for tensor in call.tensors}) <= 1
        if is_one_shape and mean is not None and std is not None and std >= 0:
            return affine({"type": "normal", "mean": 0.0, "std": 1.0}, std, mean)
    if name == "eye":
        rows = call.named["n"]
        return {"type": "diagonal", "gain": 1, "view": [1, rows, 1, call.named.get("m", rows)]}
    return None


def _mapped(value: Given, function: Callable[[Any], Any]) -> Given:
    """A function of what is not random, with PyTorch's own rounding."""
    if value.init is None or kind(value) == "unset":
        return value
    if kind(value) == "constant":
        return values.constant(function(value.init["value"]))
    zero, gain = function(0), function(value.init["gain"])
    is_diagonal = str(zero) in ("0", "0.0") and 0 < gain < 2**24
    is_exact = is_diagonal and gain == rounded(gain, torch.float32)
    return Given({**value.init, "gain": gain}) if is_exact else Given()


def _is_float(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype in DTYPES


def _converted(source: torch.Tensor, new: torch.dtype, read: Reader) -> Output | None:
    def convert(value: Value) -> Value:
        if isinstance(value, Drawn):
            return value.to(new) if _is_float(new) else values.numbers([value])
        return _mapped(value, lambda x: torch.tensor(x, dtype=old, device="cpu").to(new).item())

    if (old := source.dtype) == new:
        return Output(read(source), new, source)
    if old.is_complex or new.is_complex:
        return None
    return Output([Region(box, convert(value)) for box, value in read(source)], new, source)


def _copy(call: Call, read: Reader) -> Output | None:
    return _converted(call.args[1].expand(call.args[0].shape), call.args[0].dtype, read)


def _clone(call: Call, read: Reader) -> Output | None:
    return _converted(call.args[0], call.kwargs.get("dtype") or call.args[0].dtype, read)


def paddings(call: Call) -> list[tuple[int, int]]:
    """Before and after each axis."""
    sizes, rank = call.named["pad"], call.args[0].ndim
    return [*[(0, 0)] * rank, *zip(sizes[-2::-2], sizes[::-2], strict=True)][-rank:]


def _pad(call: Call, read: Reader) -> Output | None:
    source, sizes = call.args[0], call.named["pad"]
    if not any(sizes):  # as transformers pads a tied head's bias
        return _clone(call, read)
    regions = read(source)
    if min(sizes) < 0 or source.is_complex() or all(kind(r.value) != "drawn" for r in regions):
        return None
    ends = paddings(call)
    shape = [size + a + b for size, (a, b) in zip(source.shape, ends, strict=True)]
    result = [
        Region(whole(tuple(shape)), values.constant(rounded(call.named["value"], source.dtype)))
    ]
    for box, value in regions:
        box = tuple((a + start, b + start) for (a, b), (start, _) in zip(box, ends, strict=True))
        result.append(Region(box, value))
    return Output(result, source.dtype)


def _repeat(call: Call, read: Reader) -> Output | None:
    source, counts = call.args
    source = source[(None,) * (len(counts) - source.ndim)]
    if all(count == 1 for count in counts):
        return Output(read(source), source.dtype)
    if not isinstance(value := _only(source, read), Drawn) or min(counts) < 1:
        return None
    axes = list(zip(counts, source.shape, View.dense(source.shape).stride, strict=True))
    positions = View(0, sum((a[:2] for a in axes), ()), sum(((0, a[2]) for a in axes), ()))
    box = whole(tuple(n * size for n, size, _ in axes))
    return Output([Region(box, value.take(positions))], source.dtype)


def _concatenate(call: Call, read: Reader) -> Output | None:
    pieces, axis = call.named["tensors"], call.named["dim"]
    if call.name == "stack":
        pieces = [piece.unsqueeze(axis) for piece in pieces]
    if not pieces or not all(-piece.ndim <= axis < piece.ndim for piece in pieces):
        return None
    axis %= pieces[0].ndim
    if len({(p.dtype, p.shape[:axis], p.shape[axis + 1 :]) for p in pieces}) > 1:
        return None
    starts = list(itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0))
    shape = View.of(pieces[0]).shape
    regions = [Region(whole((*shape[:axis], starts[-1], *shape[axis + 1 :])), UNSET)]
    for piece, start in zip(pieces, starts, strict=False):
        for box, value in read(piece):
            span = (box[axis][0] + start, box[axis][1] + start)
            regions = overlaid(regions, Region((*box[:axis], span, *box[axis + 1 :]), value))
    return Output(regions, pieces[0].dtype)


def _masked(call: Call, read: Reader) -> Output | None:
    """A draw, with zeros where a mask says."""
    args, tensors = call.args, call.tensors
    choices = []  # of the draw, the mask, and whether its ones are the zeros
    if call.name == "mul" and len(tensors) == 2:
        choices = [(args[0], args[1], False), (args[1], args[0], False)]
    elif call.name == "where":
        choices = [(args[i], args[0], i == 2) for i in (1, 2) if _number(args[3 - i], read) == 0]
    elif call.name != "mul" and _number(args[2], read) == 0 and not call.named.get("accumulate"):
        choices = [(tensors[0], tensors[1], True)]
    for source, ones, is_inverted in choices:
        value, mask, dtype = _only(source, read), _only(ones, read), source.dtype
        alike = [(source.shape, dtype), (source.shape, torch.bool)]
        fits = all((t.shape, t.dtype) in alike for t in tensors if t.ndim or t is ones)
        fits &= _is_float(dtype) and all(out.dtype == dtype for out in call.written)
        if not (fits and isinstance(value, Drawn) and isinstance(mask, Drawn)):
            continue
        if result := values.masked(value, mask, is_inverted):
            return Output([Region(whole(source.shape), result)], dtype, source)
    return None


def _pointwise(call: Call, read: Reader) -> Output | None:
    if not call.tensors or "out" in call.kwargs or len(call.operator._schema.returns) != 1:
        return None
    constants = {id(tensor): _number(tensor, read) for tensor in call.tensors}
    varying = [tensor for tensor in call.tensors if constants[id(tensor)] is None]
    largest = max(varying or call.tensors, key=lambda tensor: (tensor.numel(), tensor.ndim))
    for tensor in call.tensors:
        is_scalar = tensor.numel() == 1 and tensor.ndim <= largest.ndim
        if tensor.shape != largest.shape and (constants[id(tensor)] is None or not is_scalar):
            return None
    if any(tensor.shape != largest.shape for tensor in call.written):
        return None

    def run(samples: list[torch.Tensor]) -> torch.Tensor:
        """The operation itself, on a few numbers in place of the tensors that vary."""
        own = dict(zip(map(id, varying), samples, strict=True))
        args, kwargs = swapped(
            (call.args, call.kwargs),
            torch.Tensor,
            lambda t: own[id(t)] if id(t) in own else t.new_full([1][: t.ndim], constants[id(t)]),
        )
        return call.operator(*args, **kwargs)  # type: ignore[no-any-return]

    def followed(value: Drawn) -> Value | None:
        given = {
            k: X if v is varying[0] else constants.get(id(v), v) for k, v in call.named.items()
        }
        is_test = call.name in ("gt", "le", "lt", "ge", "bitwise_not")
        if not (is_test or _is_float(real := dtype.to_real())):
            return None
        value = value.as_float() if is_test else value.to(real)
        if (steps := steps_of(call.name, given, value.dtype)) is None:
            return None
        if any(step[:2] == ("scale", (0,)) for step in steps):
            return values.constant(run([largest.new_zeros(1)]).real.item() + 0.0)
        return value.then(*steps).to(dtype.to_real())

    def result_of(inputs: list[Value]) -> Value:
        drawn = [value for value in inputs if isinstance(value, Drawn)]
        may_end_softplus = call.name in ("add", "sub", "log") and _is_float(dtype)
        if may_end_softplus and drawn == inputs and (result := values.inverse_softplus(drawn, run)):
            return result.to(dtype)
        if len(inputs) == 1 and isinstance(inputs[0], Given):
            return _mapped(inputs[0], lambda x: run([largest.new_full([1], x)]).item())
        return (len(inputs) == 1 and followed(drawn[0])) or values.numbers(inputs)

    trial = run([tensor.new_ones([1][: tensor.ndim]) for tensor in varying])
    dtype = trial.dtype
    is_complex = [each.is_complex() for each in (trial, largest)]
    if any(is_complex) and not (all(is_complex) and call.name in ("mul", "div", "neg")):
        return None  # the others do not work on each component alone
    layers = [read(tensor) for tensor in varying]
    if not varying:
        regions = [Region(whole(largest.shape), values.constant(trial.item()))]
    elif len(varying) == 1:
        regions = [Region(box, result_of([value])) for box, value in layers[0]]
    elif all(len(each) == 1 for each in layers):
        regions = [
            Region(whole(View.of(largest).shape), result_of([each[0].value for each in layers]))
        ]
    else:
        return None
    return Output(regions, dtype, largest)


_TRANSFORMS: dict[str, Callable[[Call, Reader], Output | None]] = {
    "copy": _copy,
    "clone": _clone,
    "_to_copy": _clone,
    "constant_pad_nd": _pad,
    "repeat": _repeat,
    "cat": _concatenate,
    "stack": _concatenate,
    **dict.fromkeys(("mul", "where", "masked_fill", "index_put"), _masked),
}


def transform_of(call: Call, read: Reader) -> Output | None:
    rule = None if "out" in call.kwargs else _TRANSFORMS.get(call.name)
    output = rule(call, read) if rule else None
    return output or (_pointwise(call, read) if call.schema.is_pointwise else None)
