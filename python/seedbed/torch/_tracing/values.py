"""What is known of some elements, and what arithmetic makes of that."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from statistics import NormalDist
from typing import Any, NamedTuple

import torch

from .views import View

Init = Mapping[str, Any]

# In place of a draw's number, for data that PyTorch did not make.
OUTSIDE = -1

RANDOM_KINDS = ("uniform", "normal", "truncated_normal", "orthogonal", "sparse")

_STANDARD = NormalDist()
_FAR = 100  # sigmas. A window that wide is the plain normal, bit for bit.


class Curve(NamedTuple):
    """A function of a log-uniform draw, known by its values at some points."""

    source: Init
    points: torch.Tensor


class Value(NamedTuple):
    init: Init | None = None  # a plan's initializer; None if only the numbers themselves will do
    draws: frozenset[int] = frozenset()  # all that it depends on
    identity: Hashable = None  # equal for functions of the same draw, element by element
    curve: Curve | None = None

    @property
    def kind(self) -> str:
        return self.init["type"] if self.init else "numbers"

    @property
    def is_random(self) -> bool:
        return len(self.draws) > (OUTSIDE in self.draws)

    @property
    def is_positional(self) -> bool:
        """Whether an element depends on where in the region it is."""
        return self.init is not None and "view" in self.init


UNSET = Value({"type": "unset"})
LOST = Value({"type": "unset", "was": "on the meta device"})  # what to_empty leaves


def constant(number: Any) -> Value:
    return Value() if isinstance(number, complex) else Value({"type": "constant", "value": number})


def rounded(number: Any, dtype: torch.dtype) -> Any:
    """What a tensor holds that is filled with the number."""
    return torch.empty((), dtype=dtype, device="cpu").fill_(number).item()


def numbers(sources: Iterable[Value]) -> Value:
    return Value(None, frozenset().union(*(source.draws for source in sources)))


def moved(value: Value, old: View, new: View) -> Value:
    """A value that was stated for one view's elements, for another's among them."""
    if value.kind in ("unset", "constant") or old.order() == new.order():
        return value
    init = value.init
    if init and value.is_positional:
        stacked, rows, _, columns = init["view"]
        is_matrix = stacked == 1 and [size for _, size in old.axes()] == [rows, columns]
        is_transposed = old.offset == new.offset and old.axes() == new.axes()[::-1]
        if not (is_matrix and is_transposed) or value.kind == "sparse":
            return numbers([value])
        init = {**init, "view": [1, columns, 1, rows]}
    if value.identity is not None and new.repeats():
        return numbers([value])
    place = (new.offset - old.offset, old.order()[1], new.order()[1])
    identity = None if value.identity is None else (value.identity, place)
    return value._replace(init=init, identity=identity)


def _tidy(number: float) -> float:
    """Drops the last digits, which differ between platforms after exp or erfinv."""
    return float(f"{number:.12g}")


def _window(mean: float, std: float, low: float, high: float) -> Init:
    return {"type": "truncated_normal", "mean": mean, "std": std, "low": low, "high": high}


def finished(init: Init) -> Init:
    """An initializer as a plan takes it."""
    if init["type"] == "sparse":
        return {key: value for key, value in init.items() if key != "view"}
    if init["type"] == "truncated_normal":
        mean, std, low, high = (init[key] for key in ("mean", "std", "low", "high"))
        low = mean - _FAR * std if math.isinf(low) else low
        high = mean + _FAR * std if math.isinf(high) else high
        init = _window(mean, std, low, high)
    if init["type"] in ("truncated_normal", "log_uniform"):
        return {key: _tidy(each) if isinstance(each, float) else each for key, each in init.items()}
    return init


def affine(init: Init, scale: float, shift: float) -> Init | None:
    kind = init["type"]
    if scale == 0:
        return {"type": "constant", "value": shift}
    if kind == "orthogonal":
        return None if shift else {**init, "gain": init["gain"] * abs(scale)}
    if kind == "sparse":
        return None if shift else {**init, "init": affine(init["init"], scale, 0)}
    if kind == "log_uniform" and (shift or scale < 0 or "inverse_softplus" in init):
        return None
    result = dict(init)
    if "low" in init:
        result["low"], result["high"] = sorted(init[end] * scale + shift for end in ("low", "high"))
    if "std" in init:
        result.update(mean=init["mean"] * scale + shift, std=init["std"] * abs(scale))
    return result


def inverse_erf(init: Init) -> Init | None:
    """How timm, and PyTorch before 2.12, turn a uniform into a truncated normal."""
    if init["type"] != "uniform" or not -1 <= init["low"] < init["high"] <= 1:
        return None
    low, high = (
        _STANDARD.inv_cdf((end + 1) / 2) if abs(end) < 1 - 1e-15 else math.copysign(math.inf, end)
        for end in (init["low"], init["high"])
    )
    return affine(_window(0.0, 1.0, low, high), math.sqrt(0.5), 0)


def exponential(init: Init) -> Init | None:
    if init["type"] != "uniform" or not -69 < init["low"] < init["high"] < 69:
        return None
    return {"type": "log_uniform", "low": math.exp(init["low"]), "high": math.exp(init["high"])}


def clamped(init: Init, low: float, high: float) -> Init | None:
    """Only a clamp that guards against rounding. Any other piles mass on its bounds."""
    if init["type"] in ("uniform", "log_uniform") and "inverse_softplus" not in init:
        return init if low <= _tidy(init["low"]) and _tidy(init["high"]) <= high else None
    if init["type"] not in ("normal", "truncated_normal") or not init["std"]:
        return None
    cdf = NormalDist(init["mean"], init["std"]).cdf
    old = (init.get("low", -math.inf), init.get("high", math.inf))
    ends = []
    for end, bound, cuts in ((old[0], low, low > old[0]), (old[1], high, high < old[1])):
        is_same = abs(cdf(end) - cdf(bound)) <= 1e-9 * (cdf(old[1]) - cdf(old[0]))
        if cuts and not is_same:
            return None
        ends.append(bound if is_same else end)
    return _window(init["mean"], init["std"], *ends)


def _curve(value: Value) -> Curve | None:
    init = value.init
    if value.curve or not init or value.kind != "log_uniform" or "inverse_softplus" in init:
        return value.curve
    ends = math.log(init["low"]), math.log(init["high"])
    return Curve(init, torch.linspace(*ends, 33, dtype=torch.float64, device="cpu").exp())


def along_curve(
    values: list[Value], function: Callable[[list[torch.Tensor]], torch.Tensor]
) -> Value:
    """Follows functions of one log-uniform, since each state-space model spells the inverse
    softplus of its time steps in its own way."""
    result = numbers(values)
    curves = [curve for curve in map(_curve, values) if curve]
    if len(curves) < len(values) or any(
        (value.identity, curve.source) != (values[0].identity, curves[0].source)
        for value, curve in zip(values, curves, strict=True)
    ):
        return result
    source = curves[0].source
    points = function([curve.points.clone() for curve in curves])
    plain = _curve(Value(source))
    assert plain is not None
    if source["high"] <= 1 and torch.allclose(points.double(), plain.points.expm1().log(), 1e-9):
        return result._replace(
            init={**source, "inverse_softplus": True}, identity=values[0].identity
        )
    return result._replace(identity=values[0].identity, curve=Curve(source, points))
