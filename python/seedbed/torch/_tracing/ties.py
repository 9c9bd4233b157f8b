"""Which of a model's tensors are one."""

from collections import defaultdict
from collections.abc import Hashable

import torch

from ..._library import Box
from .._slots import Complaints, Slot
from .heap import Heap
from .memories import is_watched
from .values import is_random
from .views import View, overlap


def tied_groups(slots: list[Slot], heap: Heap, complaints: Complaints) -> list[list[Slot]]:
    """The slots that hold the same elements, with a saved one first if there is any."""
    groups: dict[Hashable, list[Slot]] = {}
    neighbours: defaultdict[torch.UntypedStorage, list[Slot]] = defaultdict(list)
    for slot in sorted(slots, key=lambda slot: not slot.is_saved):
        tensor = slot.tensor
        if torch.nn.parameter.is_lazy(tensor):
            complaints.add(slot.name, "lazy, so it has no shape; run a batch in the constructor")
        elif tensor.is_meta:
            complaints.add(
                slot.name, "on the meta device, where libraries skip their init; build it plainly"
            )
        elif not is_watched(tensor):
            complaints.add(slot.name, "not a dense tensor that the constructor made")
        else:
            storage = tensor.untyped_storage()
            place = (storage, View.of(tensor), tensor.dtype) if tensor.numel() else id(tensor)
            if place not in groups and tensor.numel():
                neighbours[storage].append(slot)
            groups.setdefault(place, []).append(slot)
    for sharers in neighbours.values():
        for slot in _overlapping(sharers, heap) if len(sharers) > 1 else ():
            complaints.add(slot.name, "a view of another tensor, which a plan cannot tie")
    return list(groups.values())


def _overlapping(sharers: list[Slot], heap: Heap) -> list[Slot]:
    """Those that may share elements with an earlier one. Views of a fixed table are harmless."""
    tensors = [slot.tensor for slot in sharers]
    is_trained = any(isinstance(tensor, torch.nn.Parameter) for tensor in tensors)
    if not is_trained and not is_random(heap.origin(tensors)):
        return []
    boxes = [heap.memory(tensor).box_of(tensor) for tensor in tensors]
    # One that is no box of the storage may meet any other.
    odd = next((i for i, box in enumerate(boxes) if box is None), len(boxes))
    found = set(range(max(odd, 1), len(boxes)))
    active: list[tuple[int, int, Box]] = []  # with the end of its addresses, and its index
    spans = ((*View.of(tensors[i]).span(), i, box or ()) for i, box in enumerate(boxes[:odd]))
    for start, stop, i, box in sorted(spans):
        active = [each for each in active if each[0] > start]
        found.update(max(i, j) for _, j, other in active if overlap(box, other) is not None)
        active.append((stop, i, box))
    return [sharers[i] for i in sorted(found)]
