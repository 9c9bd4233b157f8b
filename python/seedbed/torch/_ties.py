"""Tensors that are one in a model or in its plan, so that filling one reaches the other."""

import operator
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from .._library import Error, ShardFields
from .._plan import Plan
from ._fill import PLAIN, reach
from ._slots import Patterns, Slot, unwrapped

Pair = tuple[Slot, Slot]


def is_same(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether they are the same elements, as a tie's two entries in a state dict are."""
    is_comparable = type(a) in PLAIN and type(b) in PLAIN and a.device == b.device
    return a is b or (is_comparable and not a.is_meta and a.is_set_to(b))


def can_tie(first: Slot, other: Slot) -> bool:
    """Whether a tie that `to_empty` broke can be made again. Sharded or placed apart, it cannot."""
    a, b = first.tensor, other.tensor
    if other.holder is None or type(a) not in PLAIN:
        return False
    alike = (type(a), a.dtype, a.shape) == (type(b), b.dtype, b.shape)
    return alike and (b.is_meta or (a.device == b.device and not is_same(a, b)))


def kept_ties(
    slots: list[Slot],
    plan_names: list[str],
    plan: Plan,
    left_out: set[str],
    selections: Iterable[Patterns | None],
) -> list[Pair]:
    """Each selected tensor that is tied to one left out, after that one.

    A checkpoint holds a tie under its first name alone, so that lists of its keys, or of those that
    it lacks, part the names: the loaded values are to stay. Any other parting is a mistake.
    """
    own = {slot.name for slot in slots}
    keys = {unwrapped(key, own) for each in selections if isinstance(each, list) for key in each}
    planned = [plan._by_any_name.get(name) for name in plan_names]
    kept: dict[int | str, tuple[Slot, bool]] = {}  # by a tensor's id, and by its name in the plan
    for slot, name, tensor in zip(slots, plan_names, planned, strict=True):
        if slot.name in left_out:
            entry = slot, bool(tensor and tensor.name == name and not slot.tensor.is_meta)
            for key in (id(slot.tensor), tensor.name) if tensor else (id(slot.tensor),):
                if entry[1] or key not in kept:
                    kept[key] = entry
    pairs = []
    for slot, tensor in zip(slots, planned, strict=True):
        found = kept.get(tensor.name if tensor else "") or kept.get(id(slot.tensor))
        if slot.name in left_out or not found:
            continue
        first, may_be_loaded = found
        is_one = is_same(first.tensor, slot.tensor) or can_tie(first, slot)
        if not (may_be_loaded and keys & {first.name, slot.name} and is_one):
            raise Error(
                f"{slot.name!r} is tied to {first.name!r}, which is to be kept; "
                "select both or neither"
            )
        pairs.append((first, slot))
    return pairs


def _footprint(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """An array at the tensor's addresses, on whatever device, which must never be read."""
    size = tensor.element_size()
    interface = {
        "data": (tensor.data_ptr(), True),
        "shape": tuple(tensor.shape),
        "strides": tuple(size * stride for stride in tensor.stride()),
        "typestr": f"|V{size}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def overlaps(slots: list[Slot], known: list[ShardFields]) -> Iterator[Pair]:
    """Distinct tensors that share memory. Buffers may, as views of one table do. `known` has the
    addresses of the first of them, which are contiguous."""
    starts, ends = [each[3] for each in known], [each[3] + each[4] for each in known]
    for _, tensor, _, _, _ in slots[len(known) :]:
        is_plain = type(tensor) in PLAIN and tensor.layout is torch.strided and not tensor.is_meta
        starts.append(start := tensor.data_ptr() if is_plain else 0)
        ends.append(start and start + reach(tensor))
    if all(map(operator.le, sorted(ends), sorted(starts)[1:])):
        return  # each span ends before the next starts, as is usual
    spans = sorted((start, i) for i, start in enumerate(starts) if 0 < start < ends[i])
    footprint = cache(lambda i: _footprint(slots[i].tensor))
    repeats: set[int] = set()  # which meet nothing that an earlier one has not
    for place, (_, i) in enumerate(spans):
        for _, j in () if i in repeats else spans[place + 1 : bisect_left(spans, (ends[i], 0))]:
            a, b = slots[i].tensor, slots[j].tensor
            if a.device != b.device or not np.shares_memory(footprint(i), footprint(j)):
                continue
            are_buffers = slots[i].holder is not None and type(a) is type(b) is torch.Tensor
            if a is b or (not are_buffers and is_same(a, b)):
                repeats.add(j)
            if a is not b and not are_buffers:
                yield slots[i], slots[j]
