"""Boxes, and strided views of a storage or of a run of random numbers."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from ..._library import Box
from .._fill import may_repeat

# A model's layers ask the same few questions about the same few shapes.
remembered = lru_cache(1 << 12)


@remembered
def whole(shape: tuple[int, ...]) -> Box:
    return tuple((0, size) for size in shape)


@remembered
def extents(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


def slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(*span) for span in box)


def overlap(a: Box, b: Box) -> Box | None:
    both = tuple((max(p[0], q[0]), min(p[1], q[1])) for p, q in zip(a, b, strict=True))
    return both if all(start < stop for start, stop in both) else None


def without(box: Box, hole: Box) -> list[Box]:
    """Boxes that hold the rest of a box."""
    cut = overlap(box, hole)
    if cut is None:
        return [box]
    return [
        (*cut[:axis], span, *box[axis + 1 :])
        for axis in range(len(box))
        for span in ((box[axis][0], cut[axis][0]), (cut[axis][1], box[axis][1]))
        if span[0] < span[1]
    ]


def components(tensor: torch.Tensor) -> torch.Tensor:
    """A complex tensor counts as a real one with a last axis of 2, as it does in a plan's views."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def fills_storage(tensor: torch.Tensor) -> bool:
    """Whether it has each of its storage's elements once."""
    is_dense = tensor.is_contiguous() or View.of(tensor).is_dense()
    return is_dense and tensor.nbytes == tensor.untyped_storage().nbytes()


def strides_for(
    shape: Sequence[int], like: torch.Tensor | None, order: torch.memory_format | None
) -> Sequence[int]:
    """Those that PyTorch gives a new tensor."""
    if order not in (None, torch.preserve_format):
        return torch.empty(shape, device="meta", memory_format=order).stride()
    is_like = like is not None and View.of(like).is_dense()
    return like.stride() if like is not None and is_like else View.dense(shape).stride


def _coalesced(axes: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    runs: list[tuple[int, int]] = []
    for stride, size in axes:
        if runs and runs[-1][0] == stride * size:
            size *= runs.pop()[1]
        runs.append((stride, size))
    return tuple(runs)


class _Lattice(NamedTuple):
    """What holds for a view's shape and strides at any offset."""

    axes: list[tuple[int, int]]
    reach: int
    order: tuple[tuple[int, int], ...]
    elements: tuple[tuple[int, int], ...]
    repeats: bool


@remembered
def _lattice(shape: tuple[int, ...], strides: tuple[int, ...]) -> _Lattice:
    axes = [axis for axis in zip(strides, shape, strict=True) if axis[1] != 1]
    reach, repeats = sum(stride * (size - 1) for stride, size in axes), may_repeat(shape, strides)
    return _Lattice(axes, reach, _coalesced(axes), _coalesced(sorted(axes, reverse=True)), repeats)


@remembered
def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    stride = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        stride[axis - 1] = stride[axis] * (shape[axis] or 1)
    return tuple(stride)


class View(NamedTuple):
    """From an element's row-major position to its address."""

    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    under: "View | None" = None  # in which these addresses are positions, if strides will not do

    @staticmethod
    def of(tensor: torch.Tensor) -> "View":
        offset, shape, stride = int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()
        if tensor.is_complex():
            return View(2 * offset, (*shape, 2), (*(2 * each for each in stride), 1))
        return View(offset, shape, stride)

    @staticmethod
    def dense(shape: Sequence[int], offset: int = 0) -> "View":
        return View(offset, shape := tuple(shape), _row_major(shape))

    def axes(self) -> list[tuple[int, int]]:
        """The stride and size of each axis that matters."""
        return _lattice(self.shape, self.stride).axes

    def reach(self) -> int:
        """From its first element to its last."""
        return _lattice(self.shape, self.stride).reach

    def span(self) -> tuple[int, int]:
        return self.under.span() if self.under else (self.offset, self.offset + self.reach() + 1)

    def order(self) -> tuple[object, ...]:
        """Equal for views that list the same elements in the same order, whatever their shapes."""
        return self.offset, _lattice(self.shape, self.stride).order, self.under

    def elements(self) -> tuple[object, ...]:
        """Equal for views of the same elements in any order."""
        return self.offset, _lattice(self.shape, self.stride).elements, self.under

    def is_dense(self) -> bool:
        """Whether its elements lie side by side, each once."""
        return not self.under and self.elements()[1] in ((), ((1, math.prod(self.shape)),))

    def repeats(self) -> bool:
        """Whether it may have an element twice."""
        return _lattice(self.shape, self.stride).repeats or bool(
            self.under and self.under.repeats()
        )

    def at(self, position: Any) -> Any:
        """The address of a position, or of a tensor of them."""
        address = self.offset + 0 * position
        for stride, size in reversed(self.axes()):
            address, position = address + position % size * stride, position // size
        return self.under.at(address) if self.under else address

    def addresses(self) -> torch.Tensor:
        return self.at(torch.arange(math.prod(self.shape), device="cpu"))  # type: ignore[no-any-return]

    @remembered
    def cut(self, box: Box) -> "View":
        offset = sum(start * stride for (start, _), stride in zip(box, self.stride, strict=True))
        return View(self.offset + offset, extents(box), self.stride, self.under)

    @remembered
    def box_of(self, inner: "View") -> Box | None:
        """The box of this view that has exactly the elements of another, if there is one."""
        first, last = self._index(inner.offset), self._index(inner.offset + inner.reach())
        box = tuple((a, b + 1) for a, b in zip(first, last, strict=True))
        fits = overlap(box, whole(self.shape)) == box
        return box if fits and self.cut(box).elements() == inner.elements() else None

    def _index(self, offset: int) -> list[int]:
        index = [0] * len(self.shape)
        rest = offset - self.offset
        for axis in sorted(range(len(index)), key=self.stride.__getitem__, reverse=True):
            if self.shape[axis] > 1 and self.stride[axis]:
                index[axis], rest = divmod(rest, self.stride[axis])
        return index

    def take(self, positions: "View") -> "View":
        """The elements at these positions."""
        if positions.under:
            return self.take(positions.under).take(positions._replace(under=None))
        if taken := View(0, self.shape, self.stride)._strides_at(positions):
            return View(self.offset + taken.offset, taken.shape, taken.stride, self.under)
        return positions._replace(under=self)

    @remembered
    def _strides_at(self, positions: "View") -> "View | None":
        """There are none if a digit of this view carries."""
        strides, sizes = zip(*_coalesced(self.axes()) or [(1, 1)], strict=True)
        radix, own = View.dense(sizes), View(0, sizes, strides)
        highest, axes = radix._index(positions.offset), []
        for stride, size in reversed(_coalesced(positions.axes())):
            while size > 1:
                digits = radix._index(stride)
                count = min([size, *(-(-n // d) for n, d in zip(sizes, digits, strict=True) if d)])
                if count == 1 or size % count:
                    return None
                highest = [h + (count - 1) * d for h, d in zip(highest, digits, strict=True)]
                axes.append((own.at(stride), count))
                stride, size = stride * count, size // count
        if any(digit >= size for digit, size in zip(highest, sizes, strict=True)):
            return None
        strides, sizes = zip(*_coalesced(axes[::-1]) or [(1, 1)], strict=True)
        return View(own.at(positions.offset), sizes, strides)

    @remembered
    def positions_of(self, inner: "View") -> "View | None":
        """Where another view's elements, which must all be among its own, are in this one."""
        weights = View.dense(self.shape).axes()
        axes = sorted((*own, weight) for own, (weight, _) in zip(self.axes(), weights, strict=True))
        sizes, strides, last = list[int](), [0], 1
        for stride, _, weight in axes:
            if self.under or inner.under or not stride or stride % last:
                return None
            sizes, strides, last = [stride // last, *sizes], [weight, *strides], stride
        inverse = View(0, (axes[-1][1] if axes else 1, *sizes), tuple(strides))
        return inverse.take(inner._replace(offset=inner.offset - self.offset))

    def find(self, inner: "View") -> "View | None":
        """`positions_of` as plain strides, or None unless this view has all of those elements."""
        (start, stop), (first, last) = self.span(), inner.span()
        found = self.positions_of(inner) if start <= first and last <= stop else None
        return found if found and self.take(found).order() == inner.order() else None

    def meets(self, other: "View") -> bool:
        """Whether they share an element."""
        if overlap((self.span(),), (other.span(),)) is None:
            return False
        if self == other or self.find(other) or other.find(self):
            return True
        for pitch in () if self.under or other.under else filter(None, self.stride):
            a, b = (sum(s % pitch * (n - 1) for s, n in each.axes()) for each in (self, other))
            if a < (other.offset - self.offset) % pitch < pitch - b:
                return False  # other columns of the same rows
        return bool(torch.isin(self.addresses(), other.addresses()).any())
