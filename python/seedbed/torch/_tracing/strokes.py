"""What is known of a storage's elements, as boxes painted over one another."""

from collections.abc import Iterable
from typing import NamedTuple

import torch

from ..._library import Box
from .values import Value, moved, numbers
from .views import View, element_count, fills_storage, joined, overlap, whole, without

MOST_PARTS = 1024  # of a plan's tensor
_MOST_JOINED_DRAWS = 4096  # a join costs time for each


class Stroke(NamedTuple):
    """In a list of strokes the first covers everything, and later ones paint over it."""

    box: Box
    value: Value


def flattened(shape: tuple[int, ...], strokes: Iterable[Stroke]) -> list[Stroke]:
    """One stroke that says no more than where the numbers come from."""
    return [Stroke(whole(shape), numbers(stroke.value for stroke in strokes))]


def painted(strokes: list[Stroke], new: Stroke) -> list[Stroke]:
    """Joins neighbours that are alike, so that a loop over rows leaves one stroke."""
    base, *rest = strokes
    if new.box == base.box:
        return [new]
    while rest and (both := _joined(rest[-1], new)):
        new = both
        rest.pop()
    rest = [each for each in rest if overlap(each.box, new.box) != each.box]
    is_table = not base.value.init and not rest and not (new.value.init and new.value.draws)
    if is_table or len(rest) >= MOST_PARTS:
        return [Stroke(base.box, numbers(each.value for each in (base, *rest, new)))]
    return [base, *rest, new]


def _joined(first: Stroke, second: Stroke) -> Stroke | None:
    a, b = first.value, second.value
    are_independent = not a.init or a.draws.isdisjoint(b.draws)
    if (
        a.init != b.init
        or a.is_positional
        or not are_independent
        or len(a.draws) >= _MOST_JOINED_DRAWS
    ):
        return None
    box = joined(first.box, second.box)
    identity = object() if a.init and a.draws else None
    return None if box is None else Stroke(box, Value(a.init, a.draws | b.draws, identity))


def visible(strokes: list[Stroke]) -> list[tuple[Stroke, list[Box]]]:
    """The strokes that later ones do not hide, each with the boxes of it that show."""
    shown: list[tuple[Stroke, list[Box]]] = []
    for index, stroke in enumerate(strokes):
        rest = [stroke.box]
        for later in strokes[index + 1 :]:
            rest = [piece for box in rest for piece in without(box, later.box)]
        if rest:
            shown.append((stroke, rest))
    return shown


def _translated(strokes: list[Stroke], old: View, part: Box, new: View) -> list[Stroke] | None:
    """The strokes of a part of one view, in another view that has all of that part's elements."""
    result: list[Stroke] = []
    for box, value in strokes:
        if (cut := overlap(box, part)) is None:
            continue
        if cut == part:
            result = []
        if (place := new.box_of(old.cut(cut))) is None:
            return None
        result.append(Stroke(place, moved(value, old.cut(box), new.cut(place))))
    return result


class Picture:
    """A storage's strokes, in the frame of the first tensor that had all of it."""

    def __init__(self, tensor: torch.Tensor, value: Value) -> None:
        self.dtype = tensor.dtype
        self.frame = (
            View.of(tensor) if fills_storage(tensor) else View(0, (element_count(tensor),), (1,))
        )
        self.strokes = [Stroke(whole(self.frame.shape), value)]

    def _is_plain(self, tensor: torch.Tensor) -> bool:
        """Whether the tensor takes the storage's bits for the same numbers."""
        return tensor.dtype == self.dtype and not tensor.is_neg() and not tensor.is_conj()

    def box_of(self, tensor: torch.Tensor) -> Box | None:
        return self.frame.box_of(View.of(tensor)) if self._is_plain(tensor) else None

    def read(self, tensor: torch.Tensor) -> list[Stroke]:
        view = View.of(tensor)
        strokes = None
        if self._is_plain(tensor):
            if view == self.frame:
                return self.strokes
            if len(self.strokes) == 1:
                return [Stroke(whole(view.shape), moved(self.strokes[0].value, self.frame, view))]
            if (part := self.frame.box_of(view)) is not None:
                strokes = _translated(self.strokes, self.frame, part, view)
        return strokes or flattened(view.shape, self.strokes)

    def write(self, tensor: torch.Tensor, strokes: list[Stroke]) -> None:
        view = View.of(tensor)
        placed = None
        if self._is_plain(tensor):
            if view == self.frame:
                self.strokes = strokes
                return
            placed = _translated(strokes, view, whole(view.shape), self.frame)
        if placed is None:
            self.strokes = flattened(self.frame.shape, (*self.strokes, *strokes))
        for stroke in placed or ():
            self.strokes = painted(self.strokes, stroke)
