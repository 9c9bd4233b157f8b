"""Which pieces of which whole tensor is a local tensor? Nothing outside knows a trainer.

Each adapter imports nothing that the program has not, since nobody can have a library's tensors
without it.
"""

import contextlib
from collections.abc import Iterator

import torch

from ..._library import Error
from ..._plan import Plan, Tensor
from .._fill import PLAIN
from .._slots import Model, Slot, slots_of
from . import boxes, deepspeed, dtensor, megatron, torchao
from .boxes import Boxes
from .place import Master, Place, Watcher, whole_place

# The attributes by which Megatron and its forks, FairScale, nanotron, Colossal-AI and DeepSpeed's
# experts and tensor parallelism tell a rank's own parameters from those that all ranks have.
_SHARD_MARKS = frozenset(
    (
        "tensor_model_parallel",
        "model_parallel",
        "is_model_parallel",
        "__nanotron_metadata__",
        "dist_layout",
        "group_name",
    )
)


def _shard_mark(tensor: torch.Tensor) -> str | None:
    own, ranks = vars(tensor), torch.distributed
    if _SHARD_MARKS.isdisjoint(own) or not (ranks.is_available() and ranks.is_initialized()):
        return None
    marks = (mark for mark in sorted(_SHARD_MARKS) if own.get(mark))
    return next(marks, None) if ranks.get_world_size() > 1 else None


def _memory(tensor: torch.Tensor) -> torch.Tensor:
    return torchao.unwrapped(dtensor.local(tensor))


class Survey:
    """A model's tensors, under the names that they have in the whole model, and their places."""

    def __init__(self, model: Model, given: Boxes | None = None) -> None:
        loose: list[Slot] = []
        self.slots = slots_of(model, loose)
        own = {id(slot.tensor) for slot in self.slots} if loose else ()
        self.attributes = [slot for slot in loose if id(slot.tensor) not in own]
        self._places: dict[int, Place | Error] = {}  # by a tensor's id, where the model says them
        self._mastered: set[int] = set()
        if isinstance(model, torch.nn.Module):
            named, count = (
                megatron.survey(model, self.slots + self.attributes, self._places),
                len(self.slots),
            )
            self.slots, self.attributes = named[:count], named[count:]
            self._mastered = deepspeed.mastered(model)
        self.known = self._mastered.union(
            self._places
        )  # the ids of what a trainer has accounted for
        self.boxes = boxes.by_name(given, self.slots)

    def place(self, slot: Slot, planned: tuple[Plan, Tensor] | None = None) -> Place | None:
        """None for an ordinary tensor, which is the whole one."""
        tensor = slot.tensor
        if planned and slot.name in self.boxes:
            return boxes.place(self.boxes[slot.name], _memory(tensor), *planned)
        place = self._places.get(id(tensor))
        if isinstance(place, Error):
            raise place
        if place is None:
            if mark := _shard_mark(tensor):
                raise Error(
                    f"its {mark!r} says that ranks hold different pieces, and seedbed cannot tell "
                    "which; trace the model in a single process, and give init_ boxes="
                )
            if deepspeed.is_partitioned(tensor):
                place = deepspeed.place(tensor)
            elif type(tensor) in PLAIN:
                return None
            elif dtensor.is_distributed(tensor):
                return dtensor.place(tensor)
            elif torchao.is_wrapper(tensor):
                place = whole_place(torchao.unwrapped(tensor))
        return place

    def masters(self, tensor: torch.Tensor) -> list[Master] | None:
        """None unless an optimizer keeps a copy of it, and will write that over it."""
        if not (self._mastered or vars(tensor)):
            return None
        if found := megatron.masters(tensor) or deepspeed.masters(tensor):
            return found
        return [Master(tensor, None)] if id(tensor) in self._mastered else None


def forget_derived(tensor: torch.Tensor) -> None:
    """After a tensor has been filled."""
    if type(tensor) not in PLAIN:
        torchao.forget_scale(dtensor.local(tensor))


@contextlib.contextmanager
def built_alone(watcher: Watcher) -> Iterator[None]:
    """Around a traced constructor, so that it exchanges no weights with other ranks."""
    with megatron.built_alone(), deepspeed.built_alone(watcher):
        yield
