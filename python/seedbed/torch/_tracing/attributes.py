"""Tensors in plain attributes, which stay out of a plan's text and travel with its object."""

import torch

from .._match import TracedPlan
from .._trainers import Survey
from .heap import Heap
from .memories import is_watched
from .owners import is_random
from .values import Given, kind


def _values(tensor: torch.Tensor, heap: Heap) -> torch.Tensor:
    """A cache of zeros may be larger than the weights, so a constant takes no memory."""
    (_, value), *rest = heap.read(tensor)
    if not rest and isinstance(value, Given) and kind(value) in ("constant", "unset"):
        number = (value.init or {}).get("value", 0)
        return torch.full((), number, dtype=tensor.dtype, device="cpu").expand(tensor.shape)
    heap.realise(tensor)
    return tensor.detach()


def add_attributes(plan: TracedPlan, survey: Survey, heap: Heap) -> None:
    """But for those that are views of the model's own tensors, or belong to a graph."""
    tensors = (slot.tensor for slot in survey.slots) if survey.attributes else ()
    own = {tensor.untyped_storage() for tensor in tensors if is_watched(tensor)}
    has_leaked = heap.generators.others is not None or is_random(heap.leaked)
    tables, computed = dict(plan.tables), set(plan.computed)
    for name, tensor, *_ in survey.attributes:
        if tensor.is_meta:
            tables[name] = tensor
        elif is_watched(tensor) and not tensor.grad_fn and tensor.untyped_storage() not in own:
            tables[name] = _values(tensor, heap)
            if has_leaked or is_random(heap.origin([tensor]).origins):
                computed.add(name)
    plan.tables, plan.computed = tables, computed
