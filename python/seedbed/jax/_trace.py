"""Reading a plan off an init function's jaxpr."""

import collections
import random
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from .._library import Error
from .._plan import Plan
from ._init import KEY_MARK, is_boxed, words_in
from ._interpreter import RAW_BITS, Bits, Interpreter
from ._keys import is_key, is_key_data, words_of
from ._layout import Writer
from ._values import NotUnderstoodError, only_value

_ROOT_SEED = np.array(0x5EEDBED, np.int32)  # not one that the function would give a key of its own


def _global_generators() -> tuple[Any, ...]:
    _, words, *rest = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), rest


def _may_be_drawn(array: Any) -> bool:
    is_inexact = jax.numpy.issubdtype(array.dtype, np.inexact)
    return is_inexact and array.size > 1 and only_value(np.asarray(array)) is None


def _names(paths: list[tuple[Any, ...]]) -> list[str]:
    """Flax's boxes, whose only child is `value`, add nothing to a name."""
    children = collections.Counter(path[:-1] for path in paths)
    bare = (path[:-1] if is_boxed(path) and children[path[:-1]] == 1 else path for path in paths)
    return [".".join(words_in(path)) for path in bare]


def trace(init: Callable[[jax.Array], Any]) -> Plan:
    """The plan of the arrays that `init(key)` returns, named by their paths. Nothing is drawn.

    The weights have the distributions that `init` asks for, and every relation between them: a key
    that is used twice makes copies. Anything that a plan cannot say is refused.
    """
    plan = _traced(init)
    # A table looks like numbers from an unseeded generator, but comes out the same twice.
    if '"type":"data"' in plan.text and _traced(init).id != plan.id:
        raise Error("init gives other numbers for the same key; draw them with jax.random")
    return plan


def _traced(init: Callable[[jax.Array], Any]) -> Plan:
    paths: list[tuple[Any, ...]] = []

    def arrays_of(seed: jax.Array) -> list[Any]:
        leaves = jax.tree_util.tree_leaves_with_path(init(jax.random.key(seed)))
        arrays = {path: leaf for path, leaf in leaves if isinstance(leaf, jax.Array | np.ndarray)}
        paths.extend(arrays)
        return list(arrays.values())

    generators = _global_generators()
    closed: Any = jax.make_jaxpr(arrays_of)(_ROOT_SEED)
    if _global_generators() != generators:
        raise Error("init draws from NumPy or Python, which no seed would change; use its key")
    if not paths or () in paths:
        raise Error('init must return a tree of arrays, such as {"w": array}')
    # Linen's init runs the whole model, of which only the variables matter.
    jaxpr, _ = dce_jaxpr(closed.jaxpr, [True] * len(paths), instantiate=True)
    interpreter = Interpreter()
    with jax.default_device(jax.local_devices(backend="cpu")[0]), np.errstate(all="ignore"):
        values = interpreter.run(closed.replace(jaxpr=jaxpr), [_ROOT_SEED])

    arrays, keys = {}, []
    for name, value, aval in zip(_names(paths), values, closed.out_avals, strict=True):
        if isinstance(value, NotUnderstoodError):
            raise Error(f"cannot plan {name!r}, which depends on {value}")
        if isinstance(value, Bits):
            raise Error(f"cannot plan {name!r}, which depends on {RAW_BITS}")
        if name in arrays:
            raise Error(f"two places in the tree are both called {name!r}")
        if is_key_data(value):
            words, kind = words_of(value, aval), aval.dtype._impl.name if is_key(aval) else ""
            data = {"type": "data", "values": words.ravel().tolist()}
            keys.append(
                {"name": name + KEY_MARK + kind, "shape": words.shape, "dtype": "u32", "init": data}
            )
        else:
            arrays[name] = value
    if not interpreter.draws and any(map(_may_be_drawn, closed.consts)):
        raise Error(
            "init draws nothing, and uses arrays that were made without its key, which no seed "
            "would change; build the model inside init"
        )
    writer = Writer(arrays)
    lists = {"tensors": writer.tensors, "unsaved": keys, "sources": writer.sources}
    return Plan({"dtype": writer.dtype, **lists})
