"""Describes the results of PyTorch's operations, where that can be done without running them."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from .._fill import DTYPES
from . import values
from .calls import Call, swapped
from .strokes import Stroke, painted
from .values import UNSET, Init, Value
from .views import whole

Reader = Callable[[torch.Tensor], list[Stroke]]


class Output(NamedTuple):
    """A tensor that an operation would make, or write."""

    strokes: list[Stroke]
    dtype: torch.dtype
    like: torch.Tensor | None = None  # whose order in memory it takes


def _number(given: Any, read: Reader) -> Any:
    """The one number that an argument stands for, or None."""
    if not isinstance(given, torch.Tensor):
        return given
    (_, value), *rest = read(given)
    return value.init["value"] if value.init and value.kind == "constant" and not rest else None


# Fills: operations whose result depends on no tensor's elements.


def fill_of(call: Call, read: Reader) -> Init | None:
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
            return values.affine({"type": "normal", "mean": 0.0, "std": 1.0}, std, mean)
    if name == "eye":
        rows = call.named["n"]
        return {"type": "diagonal", "gain": 1, "view": [1, rows, 1, call.named.get("m", rows)]}
    return None


# Transforms


def _mapped(value: Value, function: Callable[[Any], Any]) -> Value:
    """A function of a constant or a diagonal, with PyTorch's own rounding."""
    assert value.init is not None
    if value.kind == "constant":
        return values.constant(function(value.init["value"]))
    zero, gain = function(0), function(value.init["gain"])
    is_diagonal = str(zero) in ("0", "0.0") and 0 < gain < 2**24
    is_exact = is_diagonal and gain == values.rounded(gain, torch.float32)
    return Value({**value.init, "gain": gain}) if is_exact else Value()


def _converted(strokes: list[Stroke], old: torch.dtype, new: torch.dtype) -> list[Stroke]:
    def convert(value: Value) -> Value:
        def cast(number: Any) -> Any:
            return torch.tensor(number, dtype=old, device="cpu").to(new).item()

        if value.kind in ("constant", "diagonal"):
            return _mapped(value, cast)
        keeps = all(dtype.is_floating_point and dtype in DTYPES for dtype in (old, new))
        return value if keeps or value.kind == "unset" else values.numbers([value])

    return strokes if old == new else [Stroke(box, convert(value)) for box, value in strokes]


def _copy(call: Call, read: Reader) -> Output:
    target, source = call.args[:2]
    return Output(
        _converted(read(source.expand(target.shape)), source.dtype, target.dtype), target.dtype
    )


def _clone(call: Call, read: Reader) -> Output:
    source = call.args[0]
    dtype = call.kwargs.get("dtype") or source.dtype
    return Output(_converted(read(source), source.dtype, dtype), dtype, source)


def _pad(call: Call, read: Reader) -> Output | None:
    """transformers pads a tied head's bias, by nothing."""
    return None if any(call.named["pad"]) else _clone(call, read)


def _repeat(call: Call, read: Reader) -> Output | None:
    source, counts = call.args
    if all(count == 1 for count in counts):
        return Output(read(source[(None,) * (len(counts) - source.ndim)]), source.dtype)
    return None


def _concatenate(call: Call, read: Reader) -> Output | None:
    pieces, axis = call.named["tensors"], call.named["dim"]
    if call.name == "stack":
        pieces = [piece.unsqueeze(axis) for piece in pieces]
    if not pieces or not all(
        piece.numel() and -piece.ndim <= axis < piece.ndim for piece in pieces
    ):
        return None
    axis %= pieces[0].ndim
    if len({(p.dtype, p.shape[:axis], p.shape[axis + 1 :]) for p in pieces}) > 1:
        return None
    starts = list(itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0))
    shape = (*pieces[0].shape[:axis], starts[-1], *pieces[0].shape[axis + 1 :])
    strokes = [Stroke(whole(shape), UNSET)]
    for piece, start in zip(pieces, starts, strict=False):
        for box, value in read(piece):
            span = (box[axis][0] + start, box[axis][1] + start)
            strokes = painted(strokes, Stroke((*box[:axis], span, *box[axis + 1 :]), value))
    return Output(strokes, pieces[0].dtype)


_X = object()  # in place of the tensor whose distribution is being followed


def _line(name: str, given: Mapping[str, Any]) -> tuple[float, float] | None:
    """The scale and the shift, if the operation is no more than those."""
    first, second, alpha = given.get("self"), given.get("other"), given.get("alpha", 1)
    if name == "neg":
        return -1, 0
    if name == "mul":
        return given["other" if first is _X else "self"], 0
    if name == "div":
        return (
            (1 / second, 0) if first is _X and second and not given.get("rounding_mode") else None
        )
    weights = {"add": (1, alpha), "sub": (1, -alpha), "rsub": (-alpha, 1)}.get(name)
    if weights is None:
        return None
    return (weights[0], weights[1] * second) if first is _X else (weights[1], weights[0] * first)


def _followed(init: Init, name: str, given: Mapping[str, Any]) -> Init | None:
    if any(isinstance(each, complex) for each in given.values()):
        return None
    if (line := _line(name, given)) and all(map(math.isfinite, line)):
        return values.affine(init, *line)
    if name in ("clamp", "clamp_min", "clamp_max") and given["self"] is _X:
        low, high = given.get("min"), given.get("max")
        return values.clamped(
            init, -math.inf if low is None else low, math.inf if high is None else high
        )
    function = {"erfinv": values.inverse_erf, "exp": values.exponential}.get(name)
    return function(init) if function else None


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

    def result_of(inputs: list[Value]) -> Value:
        init = inputs[0].init
        if len(inputs) == 1 and init:
            if inputs[0].kind == "unset":
                return inputs[0]
            if inputs[0].kind in ("constant", "diagonal"):
                return _mapped(inputs[0], lambda x: run([largest.new_full([1], x)]).item())
            given = {
                key: _X if each is varying[0] else constants.get(id(each), each)
                for key, each in call.named.items()
            }
            if dtype.is_floating_point and (followed := _followed(init, call.name, given)):
                if followed["type"] == "constant":
                    return values.constant(values.rounded(followed["value"], dtype))
                return inputs[0]._replace(init=followed)
        return values.along_curve(inputs, run)

    trial = run([tensor.new_ones([1][: tensor.ndim]) for tensor in varying])
    dtype = trial.dtype
    layers = [read(tensor) for tensor in varying]
    if not varying:
        strokes = [Stroke(whole(tuple(largest.shape)), values.constant(trial.item()))]
    elif len(varying) == 1:
        strokes = [Stroke(box, result_of([value])) for box, value in layers[0]]
    elif all(len(each) == 1 for each in layers):
        strokes = [Stroke(layers[0][0].box, result_of([each[0].value for each in layers]))]
    else:
        return None
    return Output(strokes, dtype, largest)


_TRANSFORMS: dict[str, Callable[[Call, Reader], Output | None]] = {
    "copy": _copy,
    "clone": _clone,
    "_to_copy": _clone,
    "constant_pad_nd": _pad,
    "repeat": _repeat,
    "cat": _concatenate,
    "stack": _concatenate,
}


def transform_of(call: Call, read: Reader) -> Output | None:
    if call.name in _TRANSFORMS:
        return None if "out" in call.kwargs else _TRANSFORMS[call.name](call, read)
    return _pointwise(call, read) if call.schema.is_pointwise else None
