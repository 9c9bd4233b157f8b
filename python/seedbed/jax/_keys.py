"""JAX's keys, which are really computed, since equal keys make equal draws.

A key is held as one NumPy element of raw bytes, and its unwrapped words likewise. They can then be
moved like any array, and cannot be mistaken for numbers.
"""

import math
import struct
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

_WORD = 0xFFFFFFFF
_PAIR = struct.Struct("=II")
# Threefry-2x32-20, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
_PARITY = 0x1BD11BDA
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def is_key(typed: Any) -> bool:
    dtype = typed.dtype
    return not isinstance(dtype, np.dtype) and jax.numpy.issubdtype(dtype, jax.dtypes.prng_key)


def is_key_data(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.type is np.void


def counts_by_place(aval: Any) -> bool:
    """Whether what this key gives depends only on its place in row-major order, as by default."""
    partitionable = jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    return bool(partitionable) and aval.dtype.name == "key<fry>"


def words_of(value: Any, aval: Any) -> Any:
    return np.array(value[..., None] if is_key(aval) else value, order="C").view(np.uint32)


def _from_words(words: Any) -> NDArray[Any]:
    return np.array(words, order="C").view(f"V{4 * words.shape[-1]}")[..., 0]


def from_jax(array: Any) -> NDArray[Any]:
    if isinstance(array, jax.Array) and is_key(array):
        return _from_words(jax.random.key_data(array))
    return np.asarray(array)


def to_jax(value: Any, aval: Any) -> Any:
    if is_key(aval):
        return jax.random.wrap_key_data(words_of(value, aval), impl=aval.dtype._impl)
    return words_of(value, aval) if is_key_data(value) else value


def _threefry(key: np.void, count: int) -> bytes:
    first, second = _PAIR.unpack(key.tobytes())
    schedule = (first, second, first ^ second ^ _PARITY)
    x, y = first, (second + count) & _WORD
    for group in range(5):
        for turn in _ROTATIONS[group % 2]:
            x = (x + y) & _WORD
            y = ((y << turn | y >> 32 - turn) & _WORD) ^ x
        x = (x + schedule[(group + 1) % 3]) & _WORD
        y = (y + schedule[(group + 2) % 3] + group + 1) & _WORD
    return _PAIR.pack(x, y)


def _fold_in(keys: Any, counts: Any, **_: Any) -> NDArray[Any]:
    pairs = np.broadcast(keys, counts)
    folded = b"".join(_threefry(key, int(count)) for key, count in pairs)
    return np.frombuffer(folded, "V8").reshape(pairs.shape)


def _split(keys: Any, *, shape: tuple[int, ...], **_: Any) -> NDArray[Any]:
    return _fold_in(keys[..., None], np.arange(math.prod(shape))).reshape(keys.shape + shape)


def _seed(seeds: Any, **_: Any) -> NDArray[Any]:
    high = seeds >> 32 if seeds.itemsize == 8 else np.zeros_like(seeds)
    return _from_words(np.stack([high, seeds], -1).astype(np.uint32))


# These serve any generator.
WRAPPING: dict[str, Callable[..., NDArray[Any]]] = {
    "random_unwrap": lambda keys: np.array(keys[..., None], order="C").view("V4"),
    "random_wrap": lambda words, **_: _from_words(words),
}
# These give what JAX gives for keys that count by place, but have nothing to compile.
DERIVING: dict[str, Callable[..., NDArray[Any]]] = {
    "random_fold_in": _fold_in,
    "random_seed": _seed,
    "random_split": _split,
}
