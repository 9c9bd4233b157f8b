"""Random arrays that hold no numbers: each says where its elements come from.

A `View` has the few methods of a NumPy array that move elements, so that one piece of code moves
both. Whatever is not random is a NumPy array.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
Step = tuple[str, Any]  # one of a view's steps, and its parameter or None


class NotUnderstoodError(Exception):
    """Also stands for the values that it spoilt, since only those that are returned matter."""


@dataclass(eq=False)
class Draw:
    """The numbers that one key gives, as a plan's initializer describes them."""

    init: dict[str, Any]
    shape: Shape
    dtype: np.dtype[Any]


@dataclass(eq=False)
class Join:
    """Arrays side by side, each with the place of its first element. A later one covers."""

    parts: list[tuple[Shape, "Array"]]
    shape: Shape
    dtype: np.dtype[Any]

    @cached_property
    def _corners(self) -> tuple[NDArray[Any], NDArray[Any]]:
        starts = np.array([at for at, _ in self.parts])
        return starts, starts + [part.shape for _, part in self.parts]

    def last_within(self, ranges: list[range]) -> tuple[Shape, "Array"]:
        starts, stops = self._corners
        meets = (starts < [r.stop for r in ranges]) & (stops > [r.start for r in ranges])
        return self.parts[int(np.flatnonzero(meets.all(1))[-1])]


@dataclass(eq=False)
class Product:
    """Of two random arrays. A plan can say it if one turns out to be a mask, and neither shared."""

    factors: tuple["View", "View"]
    shape: Shape
    dtype: np.dtype[Any]


Base = Draw | Join | Product


def row_major(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class View:
    base: Base
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    offset: int = 0
    steps: tuple[Step, ...] = ()

    @property
    def is_whole(self) -> bool:
        """Whether it has all of its base, in the same order."""
        return self._is_row_major and math.prod(self.shape) == math.prod(self.base.shape)

    @property
    def repeats(self) -> bool:
        return any(n > 1 and stride == 0 for n, stride in self._axes)

    @property
    def parts(self) -> list[tuple[Shape, "Array"]]:
        """Arrays that make up this one, as a join lists them."""
        if self._join:
            parts = self._join.parts
            if not self.steps:
                return parts
            if all(isinstance(part, View) for _, part in parts):
                return [(at, part.then(*self.steps, dtype=self.dtype)) for at, part in parts]  # type: ignore[union-attr]
        return [((0,) * len(self.shape), self)]

    def then(self, *steps: Step, dtype: np.dtype[Any] | None = None) -> "View":
        dtype = self.dtype if dtype is None else dtype
        return View(self.base, self.shape, self.strides, dtype, self.offset, self.steps + steps)

    def transpose(self, order: Sequence[int]) -> "View":
        shape, strides = (tuple(each[i] for i in order) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def reshape(self, shape: Shape) -> "View":
        if self._is_row_major:
            return replace(self, shape=shape, strides=row_major(shape))
        axes = [axis for axis in self._axes if axis[0] != 1]
        strides, left, stride = [], 1, 0
        for size in reversed(shape):
            while left % size:  # takes in the next axis, which must go on from this one
                more, next_stride = axes.pop()
                if left > 1 and next_stride != left * stride:
                    return view_of(Join(self.parts, self.shape, self.dtype)).reshape(shape)
                left, stride = left * more, stride if left > 1 else next_stride
            strides.append(stride)
            left, stride = left // size, stride * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def __getitem__(self, cuts: tuple[slice, ...]) -> "Array":
        ranges = [range(n)[cut] for n, cut in zip(self.shape, cuts, strict=True)]
        if not all(ranges):
            return np.empty([len(each) for each in ranges], self.dtype)
        if (part := self._part_with(ranges)) is not None:
            return part
        pairs = list(zip(ranges, self.strides, strict=True))
        return replace(
            self,
            shape=tuple(map(len, ranges)),
            strides=tuple(each.step * stride for each, stride in pairs),
            offset=self.offset + sum(each.start * stride for each, stride in pairs),
        )

    @property
    def _axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    @property
    def _is_row_major(self) -> bool:
        wanted = zip(self._axes, row_major(self.shape), strict=True)
        return all(n == 1 or stride == each for (n, stride), each in wanted)

    @property
    def _join(self) -> Join | None:
        """Its base, if that is a join with the same elements in the same places."""
        base = self.base
        return (
            base if isinstance(base, Join) and self.shape == base.shape and self.is_whole else None
        )

    def _part_with(self, ranges: list[range]) -> "Array | None":
        """One layer of a stack is that layer again, and so owes nothing to the others."""
        if not self._join or any(each.step != 1 for each in ranges):
            return None
        at, part = self._join.last_within(ranges)
        cuts = tuple(slice(r.start - a, r.stop - a) for r, a in zip(ranges, at, strict=True))
        if any(cut.start < 0 or cut.stop > n for cut, n in zip(cuts, part.shape, strict=True)):
            return None
        if isinstance(found := part[cuts], View):
            return found.then(*self.steps, dtype=self.dtype)
        return None if self.steps else found.astype(self.dtype, copy=False)


Array = View | NDArray[Any]


def view_of(base: Base) -> View:
    return View(base, base.shape, row_major(base.shape), base.dtype)


def compact(array: NDArray[Any]) -> NDArray[Any]:
    """The array with a size of 1 on each axis along which it was broadcast."""
    if array.size == 1:
        return array
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def only_value(array: Any) -> NDArray[Any] | None:
    """The value of all the elements, if they have the same bits."""
    if not isinstance(array, np.ndarray) or array.size == 0:
        return None
    if (small := compact(array)).size == 1:
        return small.reshape(())
    flat = np.ascontiguousarray(small).reshape(-1)
    bits = flat.view(np.uint8).reshape(len(flat), -1)
    return flat[:1].reshape(()) if (bits == bits[0]).all() else None


def patches(array: NDArray[Any]) -> Iterator[tuple[slice, ...]]:
    """Boxes that tile the array, each with one value throughout."""
    if array.ndim == 0:
        yield ()
        return
    small = compact(array)
    changes = (small[1:] != small[:-1]).any(tuple(range(1, array.ndim)))
    for start, stop in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(array)]):
        for rest in patches(array[start, ...]):
            yield slice(start, stop), *rest


def broadcast(array: Array, shape: Shape) -> Array:
    """`array` has that rank already, or is a scalar."""
    if array.shape == shape:
        return array
    if not isinstance(array, View):
        return np.broadcast_to(array, shape)
    axes = array._axes or [(1, 0)] * len(shape)
    return replace(array, shape=shape, strides=tuple(stride * (n > 1) for n, stride in axes))


def join(parts: list[tuple[Shape, Array]], shape: Shape) -> Array:
    parts = [(at, part) for at, part in parts if math.prod(part.shape)] or parts[:1]
    first = parts[0][1]
    if len(parts) == 1:
        return first.reshape(shape)
    if any(isinstance(part, View) for _, part in parts):
        return view_of(Join(parts, shape, first.dtype))
    value = only_value(first)
    if value is not None and all(_is_only(part, value) for _, part in parts):
        return np.broadcast_to(value, shape)  # a stack of zeros takes no memory
    out = np.empty(shape, first.dtype)
    for at, part in parts:
        out[window(at, part.shape)] = part
    return out


def _is_only(array: Array, value: NDArray[Any]) -> bool:
    return (found := only_value(array)) is not None and found.tobytes() == value.tobytes()


def window(at: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(start, start + n) for start, n in zip(at, shape, strict=True))


def cut(array: Array, axis: int, start: int, stop: int) -> Array:
    rank = len(array.shape)
    return array[tuple(slice(start, stop) if i == axis else slice(None) for i in range(rank))]


def concatenate(arrays: Sequence[Array], axis: int) -> Array:
    parts, end, shape = [], 0, arrays[0].shape
    for array in arrays:
        parts.append((tuple(end * (i == axis) for i in range(len(shape))), array))
        end += array.shape[axis]
    return join(parts, (*shape[:axis], end, *shape[axis + 1 :]))


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    shape = arrays[0].shape
    return concatenate([each.reshape((*shape[:axis], 1, *shape[axis:])) for each in arrays], axis)


def unstack(array: Array, axis: int = 0) -> list[Array]:
    shape = array.shape[:axis] + array.shape[axis + 1 :]
    return [cut(array, axis, i, i + 1).reshape(shape) for i in range(array.shape[axis])]


def overwrite(array: Array, at: Shape, update: Array) -> Array:
    if update.shape == array.shape:
        return update
    under = array.parts if isinstance(array, View) else [((0,) * len(at), array)]
    return join([*under, (at, update)], array.shape)
