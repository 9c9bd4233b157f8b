"""What is known of a storage's elements, as boxes that lie over one another."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch

from ..._library import Box
from .seals import Seal
from .values import Drawn, Given, Value, kind, moved, numbers
from .views import View, extents, fills_storage, overlap, whole, without

_MOST_REGIONS = 1024  # each read and write costs time for each


class Region(NamedTuple):
    """In a list of regions the first covers everything, and later ones lie over it."""

    box: Box
    value: Value


def flattened(shape: tuple[int, ...], regions: Iterable[Region]) -> list[Region]:
    """One region that says no more than where the numbers come from."""
    return [Region(whole(shape), numbers(region.value for region in regions))]


def _near(regions: list[Region], box: Box, frame: Box) -> list[Region]:
    """A quick first cut of those that may meet a box, along the axis on which it is narrowest."""
    if len(regions) < 4 or not box:
        return regions
    shares = [own / size for own, size in zip(extents(box), extents(frame), strict=True)]
    start, stop = box[axis := shares.index(min(shares))]
    return [each for each in regions if (span := each[0][axis])[0] < stop and start < span[1]]


def overlaid(regions: list[Region], new: Region) -> list[Region]:
    base, *rest = regions
    if new.box == base.box:
        return [new]
    append(rest, new)
    *rest, new = rest
    near = _near(rest, new.box, base.box)
    if hidden := {each.box for each in near if overlap(each.box, new.box) == each.box}:
        rest = [each for each in rest if each.box not in hidden]
    is_table = kind(base.value) == "numbers" and not rest and kind(new.value) != "drawn"
    if is_table or len(rest) >= _MOST_REGIONS:
        return flattened(extents(base.box), (base, *rest, new))
    return [base, *rest, new]


def append(regions: list[Region], new: Region) -> None:
    """Joins neighbours that are alike, so that a loop over rows leaves one region."""
    while regions and (both := _joined(regions[-1], new)):
        new = both
        regions.pop()
    regions.append(new)


def _joined(first: Region, second: Region) -> Region | None:
    (a_box, a), (b_box, b) = first, second
    box = tuple((min(p[0], q[0]), max(p[1], q[1])) for p, q in zip(a_box, b_box, strict=True))
    hull, *volumes = (math.prod(extents(each)) for each in (box, a_box, b_box))
    if hull != sum(volumes) or overlap(a_box, b_box) is not None:
        return None
    if isinstance(a, Given) and isinstance(b, Given):
        is_alike = a.init == b.init and not (a.init and ("view" in a.init or a.origins & b.origins))
        return Region(box, Given(a.init, a.origins | b.origins)) if is_alike else None
    if (
        not (isinstance(a, Drawn) and isinstance(b, Drawn))
        or a.mask
        or a != b._replace(view=a.view)
    ):
        return None
    # Separate draws of one distribution, if their addresses go on in step.
    stride = [
        (b.view.offset - a.view.offset) // size if p != q else a.view.at(weight) - a.view.offset
        for p, q, size, weight in zip(
            a_box, b_box, extents(a_box), View.dense(extents(a_box)).stride, strict=True
        )
    ]
    both = View(a.view.offset, extents(box), tuple(stride))
    inner = [
        tuple((p[0] - o, p[1] - o) for p, (o, _) in zip(x, box, strict=True))
        for x in (a_box, b_box)
    ]
    is_in_step = [both.cut(each).order() for each in inner] == [a.view.order(), b.view.order()]
    are_separate = a.draws.among(a.view)[-1] < a.draws.among(b.view)[0]
    return Region(box, a._replace(view=both)) if is_in_step and are_separate else None


def visible(regions: list[Region]) -> list[tuple[Region, list[Box]]]:
    """The regions that later ones do not hide, each with the boxes of it that show."""
    shown: list[tuple[Region, list[Box]]] = []
    for index, region in enumerate(regions):
        rest = [region.box]
        for later in _near(regions[index + 1 :], region.box, regions[0].box):
            rest = [piece for box in rest for piece in without(box, later.box)]
        if rest:
            shown.append((region, rest))
    return shown


def _translated(regions: list[Region], old: View, part: Box, new: View) -> list[Region] | None:
    """The regions of a part of one view, in another view that has all of that part's elements."""
    result: list[Region] = []
    for box, value in _near(regions, part, regions[0].box):
        if (cut := overlap(box, part)) is None:
            continue
        if cut == part:
            result = []
        if (place := new.box_of(old.cut(cut))) is None:
            return None
        result.append(Region(place, moved(value, old.cut(box), new.cut(place))))
    return result


class Form(NamedTuple):
    """How a storage is laid out."""

    dtype: torch.dtype  # of a component
    frame: View
    byte_count: int

    @staticmethod
    def of(tensor: torch.Tensor) -> "Form":
        dtype, size = tensor.dtype.to_real(), tensor.untyped_storage().nbytes()
        is_whole = fills_storage(tensor)
        return Form(
            dtype, View.of(tensor) if is_whole else View.dense([size // dtype.itemsize]), size
        )


class Memory:
    """A storage's regions, in the frame of the first tensor that had all of it.

    It is either real, and holds its numbers, or pending, and none of its regions is mere numbers.
    """

    def __init__(self, form: Form, regions: list[Region], is_real: bool) -> None:
        self.dtype, self.frame, self.byte_count = form
        self.regions, self.is_real = regions, is_real
        self.is_shared = False  # with code that reads and writes it unseen, such as NumPy
        self.is_fresh = False  # filled whole by one call, and not looked at since
        self.is_exposed = False  # by its address, so that it must always hold its numbers
        self.seal: Seal | None = None  # as the trace left it

    def _is_plain(self, tensor: torch.Tensor) -> bool:
        """Whether the tensor takes the storage's bits for the same numbers."""
        return tensor.dtype.to_real() == self.dtype and not tensor.is_neg() and not tensor.is_conj()

    def box_of(self, tensor: torch.Tensor) -> Box | None:
        return self.frame.box_of(View.of(tensor)) if self._is_plain(tensor) else None

    def read(self, tensor: torch.Tensor) -> list[Region]:
        view = View.of(tensor)
        regions = None
        if self._is_plain(tensor):
            if view == self.frame:
                return self.regions
            if self.regions[-1].box == self.regions[0].box:
                return [Region(whole(view.shape), moved(self.regions[-1].value, self.frame, view))]
            if (part := self.frame.box_of(view)) is not None:
                regions = _translated(self.regions, self.frame, part, view)
        return regions or flattened(view.shape, self.regions)

    def after_writing(self, tensor: torch.Tensor, regions: list[Region]) -> list[Region]:
        view = View.of(tensor)
        if self._is_plain(tensor) and view == self.frame:
            return regions
        placed = self._is_plain(tensor) and _translated(
            regions, view, whole(view.shape), self.frame
        )
        result = self.regions if placed else flattened(self.frame.shape, (*self.regions, *regions))
        for region in placed or ():
            result = overlaid(result, region)
        return result
