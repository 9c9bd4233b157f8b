"""Which elements of a storage a tensor has."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..._library import Box


def whole(shape: tuple[int, ...]) -> Box:
    return tuple((0, size) for size in shape)


def volume(box: Box) -> int:
    return math.prod(stop - start for start, stop in box)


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


def joined(a: Box, b: Box) -> Box | None:
    """The box that two make up, if they do."""
    hull = tuple((min(p[0], q[0]), max(p[1], q[1])) for p, q in zip(a, b, strict=True))
    return hull if overlap(a, b) is None and volume(hull) == volume(a) + volume(b) else None


def element_count(tensor: torch.Tensor) -> int:
    """Of its storage."""
    return tensor.untyped_storage().nbytes() // tensor.element_size()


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
    if like is not None and View.of(like).is_dense():
        return like.stride()
    return [math.prod(size or 1 for size in shape[axis + 1 :]) for axis in range(len(shape))]


def _coalesced(axes: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    runs: list[tuple[int, int]] = []
    for stride, size in axes:
        if runs and runs[-1][0] == stride * size:
            size *= runs.pop()[1]
        runs.append((stride, size))
    return tuple(runs)


class View(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]

    @staticmethod
    def of(tensor: torch.Tensor) -> "View":
        return View(int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())

    def on(self, flat: torch.Tensor) -> torch.Tensor:
        return flat.as_strided(self.shape, self.stride, self.offset)

    def axes(self) -> list[tuple[int, int]]:
        """The stride and size of each axis that matters."""
        return [axis for axis in zip(self.stride, self.shape, strict=True) if axis[1] != 1]

    def reach(self) -> int:
        """From its first element to its last."""
        return sum(stride * (size - 1) for stride, size in self.axes())

    def order(self) -> tuple[object, ...]:
        """Equal for views that list the same elements in the same order, whatever their shapes."""
        return self.offset, _coalesced(self.axes())

    def elements(self) -> tuple[object, ...]:
        """Equal for views of the same elements in any order."""
        return self.offset, _coalesced(sorted(self.axes(), reverse=True))

    def is_dense(self) -> bool:
        """Whether its elements lie side by side, each once."""
        return self.elements()[1] in ((), ((1, math.prod(self.shape)),))

    def repeats(self) -> bool:
        """Whether it may have an element twice."""
        reach = 0
        for stride, size in sorted(self.axes()):
            if stride <= reach:
                return True
            reach += stride * (size - 1)
        return False

    def cut(self, box: Box) -> "View":
        offset = sum(start * stride for (start, _), stride in zip(box, self.stride, strict=True))
        return View(self.offset + offset, tuple(b - a for a, b in box), self.stride)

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
