"""Pairs a model's tensors with a plan's. It changes nothing, and finds all that can be wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from .._library import Error
from .._plan import Plan, Tensor
from ._fill import DTYPES, PLAIN, Target
from ._shards import is_distributed, local_box
from ._slots import Complaints, Model, Names, Patterns, Slot, matching, renamed, slots_of
from ._ties import can_tie, is_same, kept_ties, overlaps


class TracedPlan(Plan):
    """A plan that also keeps the unsaved buffers that are too large or too odd for its text."""

    tables: Mapping[str, torch.Tensor] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return *super().__reduce__(), {"tables": self.tables}


@dataclass
class Match:
    slots: list[Slot] = field(default_factory=list)  # those to fill
    kept: list[str] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    tables: list[tuple[Slot, torch.Tensor]] = field(default_factory=list)
    broken_ties: list[tuple[Slot, Slot]] = field(default_factory=list)  # the first, then the other


def _plan_names(slots: list[Slot], plan: Plan, names: Names | None) -> list[str]:
    own = [slot.name for slot in slots]
    # Trainers' own wrappers call the model "module" too, as PyTorch's do.
    while own and own[0] not in plan and all(name.startswith("module.") for name in own):
        own = [name.removeprefix("module.") for name in own]
    return own if names is None else renamed(own, names)


def _left_out(slots: list[Slot], only: Patterns | None, skip: Patterns) -> set[str]:
    if only is None and not skip:
        return set()
    own = [slot.name for slot in slots]
    left_out = matching(skip, own, "skip")
    return left_out if only is None else left_out | set(own) - matching(only, own, "only")


def _was_never_written(slots: list[Slot], left_out: set[str]) -> bool:
    """Whether the model may be as `to_empty` leaves it, so that its buffers hold garbage."""
    parameters = [slot for slot in slots if isinstance(slot.tensor, torch.nn.Parameter)]
    # Those left out may have been loaded since, which says nothing of the buffers.
    witnesses = [slot for slot in parameters if slot.name not in left_out] or parameters
    return all(slot.tensor.is_inference() or not slot.tensor._version for slot in witnesses)


def _check_shape(tensor: torch.Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise Error(f"its shape is {list(tensor.shape)}, and the plan's is {list(shape)}")


def _target(tensor: torch.Tensor, planned: Tensor) -> Target | None:
    is_plain = type(tensor) in PLAIN
    if not is_plain and torch.nn.parameter.is_lazy(tensor):
        raise Error("it is lazy, and has no shape yet; run a batch through the model first")
    _check_shape(tensor, planned.shape)
    if tensor.dtype not in DTYPES or tensor.layout is not torch.strided:
        raise Error(f"seedbed makes no {tensor.dtype} with the layout {tensor.layout}")
    if is_plain or not is_distributed(tensor):
        return planned.number, None, tensor
    box = local_box(tensor)
    return None if box is None else (planned.number, box, tensor.to_local())  # type: ignore[attr-defined]


def match(
    model: Model, plan: Plan, names: Names | None, only: Patterns | None, skip: Patterns
) -> Match:
    """Call it without gradients."""
    slots = slots_of(model)
    left_out = _left_out(slots, only, skip)
    lookup = plan._by_any_name
    plan_names = _plan_names(slots, plan, names)
    tables = plan.tables if isinstance(plan, TracedPlan) else {}
    result, complaints = Match(), Complaints()
    numbers: dict[int, int] = {}  # by the id of a tensor
    firsts: dict[int, int] = {}  # a slot's index, by the number in the plan
    unplanned: list[Slot] = []
    if left_out:
        for first, other in kept_ties(slots, plan_names, plan, left_out, (only, skip)):
            left_out.add(other.name)
            if can_tie(first, other):
                result.broken_ties.append((first, other))
    for index, (slot, name) in enumerate(zip(slots, plan_names, strict=True)):
        planned = lookup.get(name)
        if slot.name in left_out:
            result.kept.append(slot.name)
            continue
        if planned is None and name not in tables:
            unplanned.append(slot)
            continue
        result.slots.append(slot)
        try:
            if planned is None:
                _check_shape(slot.tensor, tables[name].shape)
                result.tables.append((slot, tables[name]))
                continue
            identity, number = id(slot.tensor), planned.number
            if identity in numbers:
                if numbers[identity] != number:
                    raise Error("the model ties it to another tensor, and the plan does not")
                continue
            numbers[identity] = number
            if target := _target(slot.tensor, planned):
                result.targets.append(target)
            if (earlier := firsts.setdefault(number, index)) != index:
                first = slots[earlier]
                if plan_names[earlier] == name:
                    raise Error(f"it would get the same weights as {first.name!r}")
                if can_tie(first, slot):
                    result.broken_ties.append((first, slot))
        except Error as failure:
            complaints.add(slot.name, str(failure))

    is_blank = bool(unplanned) and _was_never_written(slots, left_out)
    for slot in unplanned:
        if id(slot.tensor) in numbers:
            result.slots.append(slot)  # another name of a tensor that is filled
        elif slot.is_saved:
            complaints.add(slot.name, "not in the plan; map it with names=, or leave it with skip=")
        elif is_blank or slot.tensor.is_meta:
            complaints.add(
                slot.name,
                "an unsaved buffer that is not in the plan, and may hold garbage; "
                "use the plan that seedbed.torch.trace returns, or leave it with skip=",
            )
        else:
            result.kept.append(slot.name)
    for first, other in overlaps(slots):
        a, b = (numbers.get(id(each.tensor)) for each in (first, other))
        if a != b or (a is not None and not is_same(first.tensor, other.tensor)):
            complaints.add(other.name, f"it shares memory with {first.name!r}, but not its values")
    complaints.check("fill")
    return result
