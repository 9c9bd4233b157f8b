"""Pairs a model's tensors with a plan's. It changes nothing, and finds all that can be wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from .._library import Error
from .._plan import Plan, Tensor
from ._fill import DTYPES, PLAIN, Target
from ._shards import is_distributed, local_box
from ._slots import Complaints, Model, Names, Patterns, Slot, matching, renamed, slots_of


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
    if only is not None:
        left_out |= set(own) - matching(only, own, "only")
    kept = {id(slot.tensor): slot.name for slot in slots if slot.name in left_out}
    for slot in slots:
        if slot.name not in left_out and id(slot.tensor) in kept:
            raise Error(
                f"{slot.name!r} is tied to {kept[id(slot.tensor)]!r}, which is to be kept; "
                "select both or neither"
            )
    return left_out


def _was_never_written(slots: list[Slot]) -> bool:
    """Whether the model is as `to_empty` leaves it, so that its buffers hold garbage."""
    return not any(s.tensor._version for s in slots if isinstance(s.tensor, torch.nn.Parameter))


def _check_shape(tensor: torch.Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise Error(f"its shape is {list(tensor.shape)}, and the plan's is {list(shape)}")


def _target(tensor: torch.Tensor, planned: Tensor) -> Target | None:
    is_plain = type(tensor) in PLAIN
    if not is_plain and torch.nn.parameter.is_lazy(tensor):
        raise Error("it is lazy, and has no shape yet; run a batch through the model first")
    _check_shape(tensor, planned.shape)
    if tensor.dtype not in DTYPES or tensor.layout != torch.strided:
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
    tables = plan.tables if isinstance(plan, TracedPlan) else {}
    result, complaints = Match(), Complaints()
    numbers: dict[int, int] = {}  # by the id of a tensor
    firsts: dict[int, tuple[Slot, str]] = {}  # by the number in the plan
    unplanned: list[Slot] = []
    for slot, name in zip(slots, _plan_names(slots, plan, names), strict=True):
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
            first, first_name = firsts.setdefault(number, (slot, name))
            if first is not slot:
                if first_name == name:
                    raise Error(f"it would get the same weights as {first.name!r}")
                result.broken_ties.append((first, slot))
        except Error as failure:
            complaints.add(slot.name, str(failure))

    is_blank = bool(unplanned) and _was_never_written(slots)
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
    complaints.check("fill")
    return result
