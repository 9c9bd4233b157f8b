"""What JAX's primitives do to arrays of which some are random."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.numpy import floating, issubdtype

from . import _values as v
from ._constants import EXACT
from ._values import Array, NotUnderstoodError, Product, Shape, Step, View

MOST_PATCHES = 1 << 14  # into which an array that is not random may cut a random one

Rule = Callable[..., Any]


def _numbers(*arrays: Array) -> list[int]:
    if not all(isinstance(each, np.ndarray) and each.dtype.kind in "iu" for each in arrays):
        raise NotUnderstoodError("a random index")
    return [int(number) for each in arrays for number in np.ravel(each)]  # type: ignore[arg-type]


def _clamped(starts: list[int], sizes: Shape, shape: Shape) -> Shape:
    """XLA moves a window until it fits."""
    return tuple(
        max(0, min(at, n - size)) for at, size, n in zip(starts, sizes, shape, strict=True)
    )


def _broadcast_in_dim(x: Array, *, shape: Shape, broadcast_dimensions: Shape, **_: Any) -> Array:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = x.transpose(np.argsort(broadcast_dimensions).tolist())
    return v.broadcast(x.reshape(tuple(sizes.get(i, 1) for i in range(len(shape)))), shape)


def _reshape(x: Array, *, new_sizes: Shape, dimensions: Shape | None, **_: Any) -> Array:
    return (x.transpose(dimensions) if dimensions else x).reshape(new_sizes)


def _slice(x: Array, *, start_indices: Shape, limit_indices: Shape, strides: Any) -> Array:
    return x[tuple(map(slice, start_indices, limit_indices, strides or itertools.repeat(1)))]


def _split(x: Array, *, sizes: Shape, axis: int) -> list[Array]:
    ends = itertools.pairwise([0, *itertools.accumulate(map(int, sizes))])
    return [v.cut(x, axis, start, stop) for start, stop in ends]


def _dynamic_slice(x: Array, *starts: Array, slice_sizes: Shape) -> Array:
    return x[v.window(_clamped(_numbers(*starts), slice_sizes, x.shape), slice_sizes)]


def _dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    return v.overwrite(x, _clamped(_numbers(*starts), update.shape, x.shape), update)


def _pad(x: Array, value: Array, *, padding_config: Any) -> Array:
    if any(low < 0 or high < 0 or between for low, high, between in padding_config):
        raise NotUnderstoodError("padding that is negative, or between the elements")
    shape = tuple(low + n + high for n, (low, high, _) in zip(x.shape, padding_config, strict=True))
    return v.overwrite(v.broadcast(value, shape), tuple(low for low, *_ in padding_config), x)


def _scatter(operation: str | None) -> Rule:
    """`x.at[...]` for one box, which is in bounds."""

    def rule(x: Array, index: Array, update: Array, *, dimension_numbers: Any, **_: Any) -> Array:
        axes = dimension_numbers
        if len(index.shape) != 1 or axes.operand_batching_dims:
            raise NotUnderstoodError("writing to scattered elements")
        starts = dict(zip(axes.scatter_dims_to_operand_dims, _numbers(index), strict=True))
        at, sizes = tuple(starts.get(i, 0) for i in range(len(x.shape))), list(update.shape)
        for axis in axes.inserted_window_dims:
            sizes.insert(axis, 1)
        update = update.reshape(tuple(sizes))
        if at != _clamped(list(at), update.shape, x.shape):
            raise NotUnderstoodError("writing out of bounds")
        if operation:
            update = binary(operation, x[v.window(at, sizes)], update)
        return v.overwrite(x, at, update)

    return rule


def _patchwork(known: Any, make: Callable[[tuple[slice, ...]], Array]) -> Array:
    """Joins what `make` gives for each box in which `known` has one value."""
    boxes = list(itertools.islice(v.patches(known), MOST_PATCHES + 1))
    if len(boxes) > MOST_PATCHES:
        raise NotUnderstoodError(f"an array that cuts a random one into over {MOST_PATCHES} pieces")
    return v.join([(tuple(cut.start for cut in box), make(box)) for box in boxes], known.shape)


def _select(which: Array, *cases: Array) -> Array:
    if isinstance(which, View):
        return _masked(v.broadcast(which, cases[0].shape), *cases)
    if which.dtype.type is np.void:
        raise NotUnderstoodError("a choice by a key")
    if (only := v.only_value(which)) is not None:
        return cases[int(only)]
    known = [v.compact(each) for each in cases if isinstance(each, np.ndarray)]
    if len(known) < len(cases):
        return _patchwork(which, lambda box: cases[int(which[box].flat[0])][box])
    chosen = known[0]
    for number, case in enumerate(known[1:], 1):
        chosen = np.where(v.compact(which) == number, case, chosen)
    return np.broadcast_to(chosen, which.shape)


def _masked(mask: Any, off: Array, on: Array) -> Array:
    """`where` of a random mask."""
    if is_zero(on):
        mask, off, on = mask.then(*_NOT), on, off
    ones = convert(mask, new_dtype=on.dtype)
    if is_zero(off):
        return binary("mul", ones, on)
    values = [float(only) for only in map(v.only_value, (off, on)) if only is not None]
    if len(values) < 2:
        raise NotUnderstoodError("a random choice that is not between two numbers, or with 0")
    # Past both and then back to them, since off + (on - off) might not round to on.
    reach = math.copysign(max(map(abs, values)), values[1] - values[0])
    clamp = ("clamp", (min(values), max(values)))
    return ones.then(("scale", 2.0), ("shift", -1.0), ("scale", reach), clamp)  # type: ignore[union-attr]


def _same(x: Array, *_: Any, **__: Any) -> Array:
    return x


# These only move elements, so they serve random arrays, keys and NumPy's arrays alike.
MOVES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda *xs, dimension: v.concatenate(xs, dimension),
    "device_put": lambda *xs, **_: list(xs),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "pad": _pad,
    "reshape": _reshape,
    "rev": lambda x, dimensions: x[
        tuple(slice(None, None, -1 if i in dimensions else 1) for i in range(len(x.shape)))
    ],
    "scatter": _scatter(None),
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "squeeze": lambda x, dimensions: x.reshape(
        tuple(n for i, n in enumerate(x.shape) if i not in dimensions)
    ),
    "stack": lambda *xs, axis: v.stack(xs, axis),
    "tile": lambda x, reps: v.broadcast(
        x.reshape(tuple(each for n in x.shape for each in (1, n))),
        tuple(itertools.chain(*zip(reps, x.shape, strict=True))),
    ).reshape(tuple(n * times for n, times in zip(x.shape, reps, strict=True))),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": v.unstack,
    **dict.fromkeys(
        ["copy", "name", "random_clone", "reshard", "sharding_constraint", "stop_gradient"], _same
    ),
}

NEGATE: Step = ("scale", -1.0)
RECIPROCAL: Step = ("reciprocal", None)
_NOT: list[Step] = [NEGATE, ("above", -0.5)]
_IDLE: tuple[Step, ...] = (("scale", 1.0), ("divide", 1.0), ("shift", 0.0))
_BEFORE_INVERSE_SOFTPLUS = (NEGATE, ("expm1", None), NEGATE, ("log", None))

_POWERS: dict[float, list[Step]] = {
    1: [],
    2: [("square", None)],
    -1: [RECIPROCAL],
    0.5: [("sqrt", None)],
    -0.5: [("sqrt", None), RECIPROCAL],
}


def _power(exponent: float) -> list[Step]:
    if exponent not in _POWERS:
        raise NotUnderstoodError(f"a random array to the power {exponent}")
    return _POWERS[exponent]


def _exponential(base: float) -> list[Step]:
    if not base > 0:
        raise NotUnderstoodError(f"{base} to a random power")
    return [("scale", math.log(base)), ("exp", None)]


_Steps = Callable[[float], list[Step]]
# The steps for `x OP c` and for `c OP x`, where x is random.
_COMPARISONS: dict[str, tuple[_Steps, _Steps]] = {
    "gt": (lambda c: [("above", c)], lambda c: [NEGATE, ("above", -c)]),
    "ge": (lambda c: [NEGATE, ("above", -c), *_NOT], lambda c: [("above", c), *_NOT]),
}
_COMPARISONS |= {"lt": _COMPARISONS["gt"][::-1], "le": _COMPARISONS["ge"][::-1]}
_BINARY: dict[str, tuple[_Steps, _Steps]] = {
    "add": (lambda c: [("shift", c)],) * 2,
    "sub": (lambda c: [("shift", -c)], lambda c: [NEGATE, ("shift", c)]),
    "mul": (lambda c: [("scale", c)],) * 2,
    "div": (lambda c: [("divide", c)], lambda c: [RECIPROCAL, ("scale", c)]),
    "max": (lambda c: [("clamp", (c, math.inf))],) * 2,
    "min": (lambda c: [("clamp", (-math.inf, c))],) * 2,
    "pow": (_power, _exponential),
    **_COMPARISONS,
}
_UNARY: dict[str, list[Step]] = {
    **{name: [(name, None)] for name in ("abs", "exp", "expm1", "floor", "log", "log1p")},
    **{name: [(name, None)] for name in ("sign", "sqrt", "square")},
    "neg": [NEGATE],
    "not": _NOT,
    "exp2": _exponential(2),
    "rsqrt": _POWERS[-0.5],
    "logistic": [NEGATE, ("exp", None), ("shift", 1.0), RECIPROCAL],
}


def is_zero(x: Array) -> bool:
    return isinstance(x, np.ndarray) and not v.compact(x).any()


def _of_two(name: str, x: View, y: View) -> View:
    if name == "mul":
        return x.then(("square", None)) if x == y else v.view_of(Product((x, y), x.shape, x.dtype))
    for plain, other in ((x, y), (y, x)):
        if name == "add" and other == plain.then(*_BEFORE_INVERSE_SOFTPLUS):
            return plain.then(("inverse_softplus", None))
    raise NotUnderstoodError(f"`{name}` of two random arrays")


def binary(name: str, x: Array, y: Array) -> Array:
    shape = x.shape if x.shape == y.shape or not y.shape else np.broadcast_shapes(x.shape, y.shape)
    x, y = v.broadcast(x, shape), v.broadcast(y, shape)
    if isinstance(x, View) and isinstance(y, View):
        return _of_two(name, x, y)
    if isinstance(x, np.ndarray) and isinstance(y, np.ndarray):
        return np.broadcast_to(EXACT.get(name, np.power)(v.compact(x), v.compact(y)), shape)
    random, known = (x, y) if isinstance(x, View) else (y, x)
    assert isinstance(random, View)
    if (only := v.only_value(known)) is None:
        return _patchwork(known, lambda box: binary(name, x[box], y[box]))
    if name == "mul" and only == 0:
        return np.broadcast_to(np.zeros((), random.dtype), shape)
    steps = (step for step in _BINARY[name][random is y](float(only)) if step not in _IDLE)
    return random.then(*steps, dtype=np.dtype(bool) if name in _COMPARISONS else None)


def convert(x: Array, *, new_dtype: np.dtype[Any], **_: Any) -> Array:
    if not isinstance(x, View):
        return np.broadcast_to(v.compact(x).astype(new_dtype), x.shape)
    if not issubdtype(new_dtype, floating):
        raise NotUnderstoodError(f"a conversion of random numbers to {new_dtype}")
    # A comparison leaves its zeros and ones in the dtype that it worked in.
    casts = [x.base.dtype.name, *(dtype for name, dtype in x.steps if name == "cast")]
    steps = [] if new_dtype.name == casts[-1] else [("cast", new_dtype.name)]
    return x.then(*steps, dtype=new_dtype)


def _binary_rule(name: str) -> Rule:
    return lambda x, y, **_: binary(name, x, y)


def _unary_rule(name: str) -> Rule:
    return lambda x, **_: x.then(*_UNARY[name])


# These compute, and at least one of their arguments is random.
ARITHMETIC: dict[str, Rule] = {
    **{name: _binary_rule(name) for name in _BINARY},
    **{name: _unary_rule(name) for name in _UNARY},
    "clamp": lambda low, x, high: binary("min", binary("max", x, low), high),
    "convert_element_type": convert,
    "integer_pow": lambda x, y: x.then(*_power(y)),
    "scatter-add": _scatter("add"),
    "scatter-mul": _scatter("mul"),
}
