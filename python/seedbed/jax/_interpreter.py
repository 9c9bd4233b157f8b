"""Runs a jaxpr without drawing. Keys and whatever is not random are really computed."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from jax.numpy import finfo, floating, issubdtype

from . import _keys
from . import _values as v
from ._complex import COMPLEX, Complex, partwise
from ._constants import compute
from ._primitives import ARITHMETIC, MOVES
from ._values import Array, Draw, NotUnderstoodError, View

Value: TypeAlias = "Array | Complex | Bits | NotUnderstoodError"
# JAX's own types say little of what they hold.
Jaxpr: TypeAlias = Any
Equation: TypeAlias = Any

FAR = 40.0  # sigmas: no draw comes near, and a plan's bounds are finite

_CALLS = {
    "jit",
    "pjit",
    "closed_call",
    "checkpoint",
    "remat2",
    "custom_jvp_call",
    "custom_vjp_call",
}
# The functions in jax.random that a plan has as initializers. Its others start from `uniform`.
_SAMPLERS = {"_normal_real", "_orthogonal", "_truncated_normal"}
_DRAWING = {"random_bits", "random_gamma", "rng_bit_generator", "rng_uniform", "threefry2x32"}
RAW_BITS = "a draw that is not made from a uniform one, such as integers or a gamma"


@dataclass(frozen=True)
class Bits:
    """Random bits, on their way to the mantissa of a float from 1 to 2."""

    keys: Any
    shape: v.Shape
    count: int
    by_place: bool
    exponent: int = 0


def _within(equation: Equation) -> Iterator[Equation]:
    """The equation, and all that it calls."""
    yield equation
    for param in equation.params.values():
        for each in param if isinstance(param, tuple) else [param]:
            for inner in getattr(each, "eqns", ()):
                yield from _within(inner)


def _number(value: Value, role: str) -> float:
    if isinstance(value, NotUnderstoodError):
        raise value
    if _keys.is_key_data(value) or (only := v.only_value(value)) is None:
        raise NotUnderstoodError(f"{role} that is random, or differs between elements")
    return float(only)


def _callee(equation: Equation) -> Any:
    return equation.params.get("jaxpr") or equation.params["call_jaxpr"]


def _is_sampler(equation: Equation) -> bool:
    if equation.params.get("name") not in _SAMPLERS:
        return False
    return "/jax/_src/random" in _callee(equation).jaxpr.debug_info.func_src_info


def _initializer(sampler: str, shape: v.Shape, bounds: Sequence[Any]) -> dict[str, Any]:
    if sampler == "_orthogonal":
        *stacked, rows, columns = shape
        return {"type": "orthogonal", "gain": 1.0, "view": [math.prod(stacked), rows, 1, columns]}
    normal = {"type": "normal", "mean": 0.0, "std": 1.0}
    if sampler == "_normal_real":
        return normal
    if not all(isinstance(each, np.ndarray) and each.ndim == 0 for each in bounds):
        raise NotUnderstoodError("a truncated normal whose bounds are not two plain numbers")
    low, high = (min(max(float(each), -FAR), FAR) for each in bounds)
    return normal | {"type": "truncated_normal", "low": low, "high": high}


def _in_order_of_results(keys: Any, sampler: Equation) -> Any:
    """Nested `vmap`s may reorder their axes while a sampler makes its uniform numbers."""
    inner = _within(sampler) if keys.ndim > 1 else ()
    for each in itertools.takewhile(lambda each: each.primitive.name != "erf_inv", inner):
        if each.primitive.name == "transpose":
            keys = keys.transpose(each.params["permutation"][: keys.ndim])
    return keys


class Interpreter:
    def __init__(self) -> None:
        self.draws: dict[bytes, Draw] = {}  # by key

    def run(self, jaxpr: Jaxpr, arguments: Sequence[Value]) -> list[Value]:
        constants = getattr(jaxpr, "consts", [])
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip(jaxpr.constvars, map(_keys.from_jax, constants), strict=True))
        values |= zip(jaxpr.invars, arguments, strict=True)

        def read(atom: Any) -> Any:
            if not hasattr(atom, "val"):  # a variable, and not a literal
                return values[atom]
            if _keys.is_key(atom.aval):
                return _keys.from_jax(atom.val)
            return np.asarray(atom.val, atom.aval.dtype)

        for equation in jaxpr.eqns:
            try:
                results = self.step(equation, [read(atom) for atom in equation.invars])
            except NotUnderstoodError as cause:
                results = [cause] * len(equation.outvars)
            values |= zip(equation.outvars, results, strict=True)
        return [read(atom) for atom in jaxpr.outvars]

    def step(self, equation: Equation, inputs: list[Any]) -> list[Value]:
        name = equation.primitive.name
        if name in _CALLS and not _is_sampler(equation):
            return self.run(_callee(equation), inputs)
        if name in ("cond", "scan", "while"):
            return getattr(self, f"_{name}")(inputs, **equation.params)  # type: ignore[no-any-return]
        for each in inputs:
            if isinstance(each, NotUnderstoodError):
                raise each
        if name in _CALLS:
            return [self._sample(equation, *inputs)]
        if name == "random_bits" and len(equation.outvars) == 1:
            shape, count = equation.params["shape"], equation.params["bit_width"]
            return [Bits(inputs[0], shape, count, _keys.counts_by_place(equation.invars[0].aval))]
        if any(isinstance(each, Bits) for each in inputs):
            return [self._toward_uniform(equation, *inputs)]
        results = _apply(equation, inputs)
        results = results if isinstance(results, list) else [results]
        return [np.asarray(each) if isinstance(each, np.generic) else each for each in results]

    def _cond(self, inputs: list[Value], branches: Sequence[Jaxpr], **_: Any) -> list[Value]:
        return self.run(branches[int(_number(inputs[0], "a condition"))], inputs[1:])

    def _while(self, inputs: list[Value], **loop: Any) -> list[Value]:
        middle, end = loop["cond_nconsts"], loop["cond_nconsts"] + loop["body_nconsts"]
        carry = inputs[end:]
        while _number(self.run(loop["cond_jaxpr"], inputs[:middle] + carry)[0], "a condition"):
            carry = self.run(loop["body_jaxpr"], inputs[middle:end] + carry)
        return carry

    def _scan(self, inputs: list[Any], **scan: Any) -> list[Value]:
        if "ft_in" in scan:  # later releases of JAX give the groups, and not their sizes
            scan["num_consts"], scan["num_carry"], _ = map(len, scan["ft_in"].unpack())
        first, count, length = scan["num_consts"], scan["num_carry"], scan["length"]
        carry, order = inputs[first : first + count], -1 if scan["reverse"] else 1
        columns = [
            [_stacked([each])] * length
            if isinstance(each, Bits | NotUnderstoodError)
            else partwise(v.unstack, each)
            for each in inputs[first + count :]
        ]
        rows = []
        for i in range(length)[::order]:
            results = self.run(scan["jaxpr"], inputs[:first] + carry + [x[i] for x in columns])
            carry = results[:count]
            rows.append(results[count:])
        if not rows:
            raise NotUnderstoodError("a scan of no steps")
        return carry + [_stacked(column) for column in zip(*rows[::order], strict=True)]

    def _toward_uniform(self, equation: Equation, bits: Any, *others: Any) -> Value:
        """Follows the way in which jax.random makes every float."""
        name, dtype = equation.primitive.name, equation.outvars[0].aval.dtype
        if not isinstance(bits, Bits) or (bits.exponent and name != "bitcast_convert_type"):
            raise NotUnderstoodError(RAW_BITS)
        if (
            name == "convert_element_type"
            and dtype.kind == "u"
            and 8 * dtype.itemsize >= bits.count
        ):
            return bits
        if name == "shift_right_logical":
            return replace(bits, count=bits.count - int(_number(others[0], "a shift")))
        if name == "or" and (exponent := v.only_value(others[0])) is not None:
            return replace(bits, exponent=int(exponent))
        if name == "bitcast_convert_type" and issubdtype(dtype, floating):
            one = int(np.ones((), dtype).view(f"u{dtype.itemsize}"))
            if (bits.count, bits.exponent) == (finfo(dtype).nmant, one):  # type: ignore[no-untyped-call]
                init = {"type": "uniform", "low": 1.0, "high": 2.0}
                return self._draws(bits, init, dtype)
        raise NotUnderstoodError(RAW_BITS)

    def _sample(self, equation: Equation, keys: Any, *bounds: Any) -> Array:
        name, aval = equation.params["name"], equation.outvars[0].aval
        shape = aval.shape[keys.ndim :]
        init, keys = _initializer(name, shape, bounds), _in_order_of_results(keys, equation)
        if aval.shape[: keys.ndim] != keys.shape or aval.dtype.kind == "c":
            raise NotUnderstoodError(f"`jax.random.{init['type']}` in this form")
        by_place = name != "_orthogonal" and _keys.counts_by_place(equation.invars[0].aval)
        return self._draws(Bits(keys, shape, 0, by_place), init, aval.dtype)

    def _draws(self, bits: Bits, init: dict[str, Any], dtype: np.dtype[Any]) -> Array:
        """Under `vmap` there are many keys, on the leading axes."""
        shape, whole = bits.shape, bits.keys.shape + bits.shape
        if 0 in whole:
            return np.empty(whole, dtype)
        draws = (self._draw(key, Draw(init, shape, dtype), bits.by_place) for key in bits.keys.flat)
        strides = v.row_major(shape)
        return v.stack([View(each, shape, strides, dtype) for each in draws]).reshape(whole)

    def _draw(self, key: np.void, wanted: Draw, by_place: bool) -> Draw:
        draw = self.draws.setdefault(key.tobytes(), wanted)
        sizes = math.prod(draw.shape), math.prod(wanted.shape)
        is_same = (draw.init, draw.dtype) == (wanted.init, wanted.dtype)
        if not is_same or not (by_place or sizes[0] == sizes[1]):
            raise NotUnderstoodError("one key in two different kinds of draw; split the key")
        if sizes[1] > sizes[0]:
            draw.shape = wanted.shape
        return draw


def _stacked(values: Sequence[Any]) -> Value:
    if any(isinstance(each, Bits) for each in values):
        return NotUnderstoodError(RAW_BITS)
    spoilt = (each for each in values if isinstance(each, NotUnderstoodError))
    return next(spoilt, None) or partwise(lambda *arrays: v.stack(arrays), *values)


def _apply(equation: Equation, inputs: list[Any]) -> Any:
    """A primitive that calls nothing which the interpreter follows."""
    name = equation.primitive.name
    is_random = any(isinstance(each, View | Complex) for each in inputs)
    has_keys = any(map(_keys.is_key_data, inputs))
    if name in MOVES:
        try:
            return partwise(MOVES[name], *inputs, **equation.params)
        except NotUnderstoodError:
            if is_random or has_keys:
                raise
    if any(each.primitive.name in _DRAWING for each in _within(equation)):
        raise NotUnderstoodError(RAW_BITS)
    if has_keys and name not in _keys.WRAPPING | _keys.DERIVING:
        raise NotUnderstoodError(f"`{name}` of a key")
    if not is_random:
        return compute(equation, inputs, name in ARITHMETIC and "scatter" not in name)
    atoms = (*equation.invars, *equation.outvars)
    is_complex = any(not _keys.is_key(each.aval) and each.aval.dtype.kind == "c" for each in atoms)
    if rule := (COMPLEX if is_complex else ARITHMETIC).get(name):
        return rule(*inputs, **equation.params)
    raise NotUnderstoodError(f"`{name}` of {'complex ' * is_complex}random numbers")
