"""Whole tensors in place of a rank's pieces, so that every arrangement of ranks has one plan."""

import math
from collections.abc import Callable, Iterable

import torch

from ..._library import Error
from .._slots import Complaints, Slot, matching
from .._trainers import Survey, deepspeed, dtensor, megatron
from .._trainers.place import Place
from .heap import Heap
from .initializers import intercepted
from .layout import HINT
from .recorder import Recorder
from .regions import visible
from .values import UNSET, Drawn, Value, kind
from .views import View


def _whole_value(shard: torch.Tensor, shape: tuple[int, ...], heap: Heap) -> Value:
    """The one constant, or the one draw of the whole shape, that a shard was cut from. A draw of
    the shard alone will not do, since its scale may have come from the shard's shape."""
    wholes: list[Value | None] = []
    for (_, value), _ in visible(heap.read(shard)):
        if isinstance(value, Drawn) and not value.mask:
            draws, numbers = value.draws, value.draws.among(value.view)
            start, stop = draws.starts[numbers[0]], draws.starts[numbers[0] + 1]
            is_shaped = not draws.is_matrix or tuple(draws.init["view"][1::2]) == shape
            if len(numbers) == 1 and stop - start == math.prod(shape) and is_shaped:
                wholes.append(value._replace(view=View.dense(shape, start)))
                continue
        wholes.append(value if kind(value) in ("constant", "unset") else None)
    if wholes[0] is None or any(each != wholes[0] for each in wholes):
        raise Error(f"this rank's piece does not show how the whole tensor is drawn; {HINT}")
    return wholes[0]


def _initialised(
    method: Callable[[torch.Tensor], object], like: torch.Tensor, heap: Heap
) -> torch.Tensor:
    """As Megatron makes a whole matrix."""
    with intercepted(), Recorder(heap):
        method(matrix := torch.empty(like.shape, dtype=torch.float32, device="cpu"))
        return matrix.to(like.dtype)


def _distribution(tensor: torch.Tensor, heap: Heap) -> object:
    return [(box, isinstance(v, Drawn) and v.init()) for box, v in heap.read(tensor)]


def _whole(tensor: torch.Tensor, place: Place, is_overridden: bool, heap: Heap) -> torch.Tensor:
    if dtensor.is_distributed(tensor) or deepspeed.is_partitioned(tensor):
        raise Error("its trainer has already cut it; trace a function that builds it unsharded")
    if place.shape == tensor.shape:
        return place.pieces[0][1] if len(place.pieces) == 1 else tensor
    value = UNSET if is_overridden else _whole_value(tensor, place.shape, heap)
    return heap.allocate(place.shape, View.dense(place.shape).stride, tensor.dtype, value)


def whole_slots(
    model: torch.nn.Module, survey: Survey, heap: Heap, patterns: Iterable[str]
) -> list[Slot]:
    complaints, shared = Complaints(), megatron.shared_embeddings(model)
    overridden = matching(patterns, [slot.name for slot in survey.slots], "overrides")
    wholes: dict[int, torch.Tensor] = {}
    for slot in survey.slots:
        identity, is_overridden = id(slot.tensor), slot.name in overridden
        try:
            if identity in wholes or (place := survey.place(slot)) is None:
                continue
            wholes[identity] = whole = _whole(slot.tensor, place, is_overridden, heap)
            if identity in shared and not is_overridden:
                # The stages that copy it cannot see how it was made, so the config has to say.
                method, is_copy = shared[identity]
                stated = _initialised(method, whole, heap)
                if is_copy:
                    wholes[identity] = stated
                elif _distribution(whole, heap) != _distribution(stated, heap):
                    raise Error(f"other stages expect the config's embedding_init_method; {HINT}")
        except Error as failure:
            complaints.add(slot.name, str(failure))
    complaints.check("trace", "invalid_layout")
    return [
        s._replace(tensor=wholes[id(s.tensor)]) if id(s.tensor) in wholes else s
        for s in survey.slots
    ]
