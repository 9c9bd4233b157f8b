"""One storage: what is known of its elements, and the writes that have been put off."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from ..._library import Box
from .values import Value, moved, numbers
from .views import View, joined, overlap, whole

MOST_PARTS = 1024  # of a plan's tensor

# A write, to be made on a flat tensor that stands for the storage.
Step = Callable[[torch.Tensor], object]


class Stroke(NamedTuple):
    """In a list of strokes the first covers everything, and later ones paint over it."""

    box: Box
    value: Value


def element_count(tensor: torch.Tensor) -> int:
    """Of its storage."""
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _blank(flat: torch.Tensor) -> torch.Tensor:
    """NaN shows through whatever is computed from memory that nothing wrote."""
    return flat.fill_(math.nan if flat.is_floating_point() else 0)


def _translated(strokes: list[Stroke], old: View, part: Box, new: View) -> list[Stroke] | None:
    """The strokes of a part of one view, in another view that has all of that part's elements."""
    result = []
    for box, value in strokes:
        if (cut := overlap(box, part)) is None:
            continue
        if cut == part:
            result = []
        if (place := new.box_of(old.cut(cut))) is None:
            return None
        result.append(Stroke(place, moved(value, old.cut(box), new.cut(place))))
    return result


class Memory:
    """It must not refer to its storage, which it would keep alive."""

    def __init__(self, tensor: torch.Tensor, value: Value, has_content: bool) -> None:
        view, count = View.of(tensor), element_count(tensor)
        self.dtype = tensor.dtype
        self.frame = view if view.covers(count) else View(0, (count,), (1,))
        self.strokes = [Stroke(whole(self.frame.shape), value)]
        self.has_content = has_content  # whether the steps start from what the storage holds
        self.steps: list[Step] = []

    def read(self, tensor: torch.Tensor) -> list[Stroke]:
        view = View.of(tensor)
        strokes = None
        if tensor.dtype == self.dtype:
            if view == self.frame:
                return self.strokes
            if len(self.strokes) == 1:
                return [Stroke(whole(view.shape), moved(self.strokes[0].value, self.frame, view))]
            if (part := self.frame.box_of(view)) is not None:
                strokes = _translated(self.strokes, self.frame, part, view)
        return strokes or [Stroke(whole(view.shape), numbers(s.value for s in self.strokes))]

    def write(self, tensor: torch.Tensor, strokes: list[Stroke]) -> None:
        view = View.of(tensor)
        if tensor.dtype == self.dtype and view == self.frame:
            self.strokes = list(strokes)
            return
        placed = None
        if tensor.dtype == self.dtype:
            placed = _translated(strokes, view, whole(view.shape), self.frame)
        for stroke in placed or ():
            self._paint(stroke)
        if placed is None or len(self.strokes) > MOST_PARTS:
            sources = (stroke.value for stroke in (*self.strokes, *strokes))
            self.strokes = [Stroke(whole(self.frame.shape), numbers(sources))]

    def _paint(self, new: Stroke) -> None:
        """Joins neighbours that are alike, so that a loop over rows leaves one stroke."""
        while len(self.strokes) > 1:
            box, value = self.strokes[-1]
            are_apart = value.identity is None or value.identity != new.value.identity
            are_alike = value.init == new.value.init and not value.is_positional and are_apart
            if not are_alike or (both := joined(box, new.box)) is None:
                break
            identity = None if value.identity is None else object()
            new = Stroke(both, Value(value.init, value.draws | new.value.draws, identity))
            self.strokes.pop()
        self.strokes = [*(s for s in self.strokes if overlap(s.box, new.box) != s.box), new]

    def _flat(self, storage: torch.UntypedStorage) -> torch.Tensor:
        return torch.empty(0, dtype=self.dtype, device=storage.device).set_(storage)

    def realise(self, storage: torch.UntypedStorage) -> None:
        """Makes the writes."""
        if self.has_content and not self.steps:
            return
        flat = self._flat(storage)
        if not self.has_content:
            _blank(flat)
        for step in self.steps:
            step(flat)
        self.has_content, self.steps = True, []

    def snapshot(self, storage: torch.UntypedStorage) -> Callable[[], torch.Tensor]:
        """A function that gives the storage as it is now, whatever is written to it later."""
        steps = list(self.steps)
        content = self._flat(storage).clone() if self.has_content else None
        count, dtype = math.prod(self.frame.shape), self.dtype

        def render() -> torch.Tensor:
            flat = _blank(torch.empty(count, dtype=dtype)) if content is None else content.clone()
            for step in steps:
                step(flat)
            return flat

        return render
