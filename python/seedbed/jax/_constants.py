"""Computing what is not random, with JAX's own bits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.numpy import bfloat16
from numpy.typing import NDArray

from . import _keys
from ._values import compact

# For real numbers these have one right result, which NumPy gives without compiling anything.
EXACT: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "convert_element_type": lambda x: x,
    "div": np.divide,
    "eq": np.equal,
    "floor": np.floor,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "sqrt": np.sqrt,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}


def _is_exact(name: str, source: np.dtype[Any], result: np.dtype[Any]) -> bool:
    """XLA has its own way to divide integers, and to make them from floats."""
    if name not in EXACT or not (source.kind in "biuf" or source == bfloat16):
        return False
    return result.kind not in "iu" or (name != "div" and source.kind in "biu")


def compute(equation: Any, inputs: list[Any], is_elementwise: bool) -> list[NDArray[Any]]:
    primitive, params, aval = equation.primitive, equation.params, equation.outvars[0].aval
    name = primitive.name
    if name in _keys.WRAPPING:
        return [_keys.WRAPPING[name](*inputs, **params)]
    if name in _keys.DERIVING and _keys.counts_by_place(aval):
        return [_keys.DERIVING[name](*inputs, **params)]
    if name == "iota":
        sizes = [n if axis == params["dimension"] else 1 for axis, n in enumerate(aval.shape)]
        result = np.arange(aval.shape[params["dimension"]]).reshape(sizes)
    elif is_elementwise or name in EXACT:
        small = list(map(compact, inputs))  # so that a large constant takes no memory
        if _is_exact(name, small[0].dtype, aval.dtype):
            result = EXACT[name](*small)
        else:
            result = primitive.bind(*np.broadcast_arrays(*small), **params)
    else:
        pairs = zip(inputs, equation.invars, strict=True)
        results = primitive.bind(*(_keys.to_jax(x, atom.aval) for x, atom in pairs), **params)
        return list(map(_keys.from_jax, results if primitive.multiple_results else [results]))
    result = np.asarray(result).astype(aval.dtype)
    return [result if result.shape == aval.shape else np.broadcast_to(result, aval.shape)]
