"""Complex arrays with random numbers in them, each held as two real arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._primitives import binary, convert, is_zero
from ._values import Array, NotUnderstoodError, View


@dataclass(frozen=True)
class Complex:
    real: Array
    imag: Array


def _is_complex(x: Any) -> bool:
    return isinstance(x, Complex) or x.dtype.kind == "c"


def partwise(rule: Callable[..., Any], *inputs: Any, **params: Any) -> Any:
    """Applies a rule that never mixes real and imaginary parts, to arrays of any kind."""
    if not any(isinstance(each, Complex) for each in inputs):
        return rule(*inputs, **params)
    real, imag = (
        rule(*(getattr(x, part) if _is_complex(x) else x for x in inputs), **params)
        for part in ("real", "imag")
    )
    return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)


def _convert(x: Complex | View, *, new_dtype: np.dtype[Any], **_: Any) -> Complex | Array:
    dtype = np.zeros((), new_dtype).real.dtype
    if isinstance(x, View):
        return Complex(convert(x, new_dtype=dtype), np.broadcast_to(np.zeros((), dtype), x.shape))
    converted: Complex = partwise(convert, x, new_dtype=dtype)
    return converted if new_dtype.kind == "c" else converted.real


def _multiply(x: Any, y: Any, **_: Any) -> Complex:
    """Of each two terms one must be 0, or the sum is of two random arrays and is refused."""
    ac, bd, ad, bc = (
        binary("mul", *pair)
        for pair in ((x.real, y.real), (x.imag, y.imag), (x.real, y.imag), (x.imag, y.real))
    )
    return Complex(binary("sub", ac, bd), binary("add", ad, bc))


def _divide(x: Any, y: Any, **_: Any) -> Complex:
    if not is_zero(y.imag):
        raise NotUnderstoodError("a division by a number that is not real")
    return Complex(binary("div", x.real, y.real), binary("div", x.imag, y.real))


def _negated(x: Array) -> Array:
    return binary("mul", x, np.array(-1, x.dtype))


# These take or give a complex array, and at least one of their arguments is random.
COMPLEX: dict[str, Callable[..., Any]] = {
    "add": lambda x, y: partwise(lambda a, b: binary("add", a, b), x, y),
    "complex": lambda real, imag: Complex(real, imag),
    "conj": lambda x, **_: Complex(x.real, _negated(x.imag)),
    "convert_element_type": _convert,
    "div": _divide,
    "imag": lambda x: x.imag,
    "mul": _multiply,
    "neg": lambda x: partwise(_negated, x),
    "real": lambda x: x.real,
    "sub": lambda x, y: partwise(lambda a, b: binary("sub", a, b), x, y),
}
