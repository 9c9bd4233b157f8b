"""One of a traced model's tensors, and the random numbers that it shows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..._library import Box
from .._slots import Slot
from .draws import Draws, Pin
from .heap import Heap
from .regions import Region, flattened, visible
from .steps import Steps
from .values import Drawn, Origin, kind, moved
from .views import View, components


class Source(NamedTuple):
    name: str
    pin: Pin
    steps: Steps  # that its distribution has taken in


@dataclass(eq=False)
class Use:
    """A box of a tensor that shows random numbers."""

    tensor: "Traced"
    box: Box
    value: Drawn
    is_intact: bool  # a matrix is one use even where other regions lie over it
    source: Source | None = None  # without one, it is computed

    @property
    def is_owner(self) -> bool:
        return self.source is not None and self.source.name == self.tensor.name


class Traced:
    def __init__(self, slots: list[Slot], override: Any, heap: Heap) -> None:
        self.slots, self.override, self._heap = slots, override, heap
        self.name, self.tensor, self.is_saved = slots[0][:3]
        self.regions: list[tuple[Region, list[Use]]] = []  # those that show
        self.uses: list[Use] = []
        self.draw: Drawn | None = None  # in place of those, if it is all of a draw that is its own
        self.original: Traced | None = None  # of which it is a whole copy
        self.inits: list[tuple[Box, Any]] = []  # None where only the numbers will do
        self.origins: set[Origin] = set()  # of those numbers

        fresh = heap.fresh(self.tensor) if override is None else None
        if fresh and isinstance(value := fresh.value, Drawn) and self._is_its_own(value.draws):
            self.shape, self.draw = value.view.shape, value
            self.inits.append((fresh.box, value.draws.stated))
        else:
            self.shape = View.of(self.tensor).shape
            self._read()

    def _is_its_own(self, draws: Draws) -> bool:
        """Whether a fresh draw needs no search for its owner, which is so for most of any model."""
        heap, may_keep_numbers = self._heap, draws.seeded and not self.is_saved
        return not (
            draws.is_matrix or may_keep_numbers or heap.has_equal_draws or heap.is_pinned(draws)
        )

    def _read(self) -> None:
        regions, frame = self._heap.read(self.tensor), View.dense(self.shape)
        if self.tensor.is_complex() and not all(map(_suits_complex, regions)):
            regions = flattened(self.shape, regions)
        for region, shown in visible(regions) if self.tensor.numel() else ():
            box, value = region
            if not isinstance(value, Drawn):
                self.regions.append((region, []))
                continue
            is_matrix = value.draws.is_matrix
            uses = [
                Use(self, piece, part, not is_matrix or shown == [box])
                for piece in ([box] if is_matrix else shown)
                if isinstance(part := moved(value, frame.cut(box), frame.cut(piece)), Drawn)
            ]
            self.regions.append((region, uses))
            self.uses += uses

    def is_one_draw(self) -> bool:
        return len(self.regions) == 1 and any(use.is_owner for use in self.uses)

    def numbers(self) -> torch.Tensor:
        self._heap.realise(self.tensor)
        return components(self.tensor.detach()).resolve_neg()


def _suits_complex(region: Region) -> bool:
    box, value = region
    if isinstance(value, Drawn):
        return box[-1] == (0, 2) and not value.mask and not value.draws.is_matrix
    return box[-1] == (0, 2) and kind(value) != "diagonal" and not (value.init or {}).get("value")
