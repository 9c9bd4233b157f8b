"""Pairs a model's tensors with a plan's. It changes nothing, and finds all that can be wrong."""

import json
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch

from .._base import Base, BasedPlan
from .._library import Box, Error, ShardFields, listed
from .._plan import Plan, Tensor
from ._attributes import Attribute, to_restore
from ._fill import (
    DTYPES,
    PLAIN,
    Target,
    direct,
    fill,
    fits_expanded,
    has_memory,
    is_drawn,
    is_expanded,
    same_bits,
    staged,
)
from ._slots import Complaints, Names, Patterns, Slot, matching, renamed
from ._ties import can_tie, is_same, kept_ties, overlaps
from ._trainers import Survey
from ._trainers.place import Place

_EXPANDED = "it is expanded, so that elements with different values would share memory"
_FREED = "its storage has been freed, as FSDP does between passes; fill it before that"


class TracedPlan(Plan):
    """A plan that also keeps what its text cannot: large or odd tensors, and the constructor."""

    tables: Mapping[str, torch.Tensor] = {}
    computed: Collection[str] = ()  # the names whose numbers hold for the plan's seed alone
    trace_again: "Callable[[int, bool], TracedPlan] | None" = None  # with values in its text?
    _latest: "TracedPlan | None" = None

    def __reduce__(self) -> tuple[object, ...]:
        return *super().__reduce__(), {"tables": self.tables, "computed": self.computed}

    def __deepcopy__(self, memo: object) -> "TracedPlan":
        return self

    def at(self, seed: int, names: Iterable[str]) -> "TracedPlan":
        """A plan that can give these tensors for the seed, if the constructor is still here."""
        known = self._by_any_name

        def is_computed(name: str) -> bool:
            return name in self.computed or (
                name in known and self._is_computed(known[name].number)
            )

        if seed == self.seed or not self.trace_again or not any(map(is_computed, names)):
            return self
        latest = self._latest
        if latest is None or latest.seed != seed:
            latest = self.trace_again(seed, False)
            old, new = (_stated(each) for each in (self, latest))
            if changed := [name for name in old if old[name] != new.get(name, old[name])]:
                raise Error(
                    f"the constructor no longer makes {listed(changed)} as it did when traced"
                )
        self._latest = latest
        return latest


def entries_of(layout: Mapping[str, Any]) -> dict[str, Any]:
    lists = (layout.get(key, ()) for key in ("tensors", "unsaved", "sources"))
    return {entry["name"]: entry for entries in lists for entry in entries}


def _stated(plan: Plan) -> dict[str, Any]:
    return {n: e for n, e in entries_of(json.loads(plan.text)).items() if "computed" not in e}


@dataclass
class Match:
    plan: Plan  # for the seed
    seed: int
    survey: Survey
    places: dict[int, Place] = field(default_factory=dict)  # by the id of a tensor that has one
    slots: list[Slot] = field(default_factory=list)  # those to fill
    kept: list[str] = field(default_factory=list)
    numbers: dict[int, int] = field(default_factory=dict)  # in the plan, by the id of a tensor
    firsts: dict[int, tuple[Slot, str]] = field(default_factory=dict)  # the other way, with a name
    targets: list[Target] = field(default_factory=list)
    ordinary: list[Slot] = field(default_factory=list)  # whose targets come first
    shards: list[ShardFields] = field(default_factory=list)  # of those
    tables: list[tuple[str, torch.Tensor, torch.Tensor]] = field(default_factory=list)  # from, to
    blanks: list[Attribute] = field(default_factory=list)  # plain attributes on the meta device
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


def _pieces(
    found: Match, slot: Slot, planned: Tensor | None, shape: tuple[int, ...]
) -> Sequence[tuple[Box | None, torch.Tensor]]:
    """Each box that this rank holds, or None for all, and the tensor that holds it."""
    tensor = slot.tensor
    if type(tensor) not in PLAIN and torch.nn.parameter.is_lazy(tensor):
        raise Error("it is lazy, and has no shape yet; run a batch through the model first")
    if tensor.layout is not torch.strided:
        raise Error(f"seedbed makes no tensors with the layout {tensor.layout}")
    pieces: Sequence[tuple[Box | None, torch.Tensor]] = [(None, tensor)]
    if place := found.survey.place(slot, planned and (found.plan, planned)):
        found.places[id(tensor)] = place
        pieces, padding = place.fitted(shape)
        found.tables += [(slot.name, out.new_zeros(()).expand_as(out), out) for out in padding]
    elif tensor.shape != shape:
        raise Error(f"its shape is {list(tensor.shape)}, and the plan's is {list(shape)}")
    for _, out in pieces:
        if type(out) in PLAIN and not out.is_meta and not has_memory(out):
            raise Error(_FREED)
    return pieces


def _add(found: Match, slot: Slot, planned: Tensor | None, table: torch.Tensor | None) -> None:
    if table is not None:
        for box, out in _pieces(found, slot, planned, tuple(table.shape)):
            values = table[tuple(slice(*span) for span in box or ())]
            if is_expanded(out) and not is_same(out, values) and not fits_expanded(out, values):
                raise Error(_EXPANDED)
            found.tables.append((slot.name, values, out))
    elif planned:
        for box, out in _pieces(found, slot, planned, planned.shape):
            if out.dtype not in DTYPES:
                raise Error(f"seedbed makes no {out.dtype}")
            if is_expanded(out):
                values = torch.empty(out.shape, dtype=out.dtype, device="cpu")
                fill(found.plan, [(planned.number, box, values)], found.seed)
                if not fits_expanded(out, values):
                    raise Error(_EXPANDED)
            found.targets.append((planned.number, box, out))


def _hold_the_same(found: Match, first: Slot, other: Slot) -> bool:
    """Of two tensors that have one counterpart in the plan."""
    if first.name not in found.survey.boxes and other.name not in found.survey.boxes:
        return True
    a, b = (found.places.get(id(slot.tensor)) for slot in (first, other))
    return bool(a and b and [box for box, _ in a.pieces] == [box for box, _ in b.pieces])


def differing(found: Match) -> list[str]:
    """The tensors that do not hold the plan's bits."""
    pieces = staged(found.plan, found.targets, found.seed)
    wrong = {number for (number, _, out), good in pieces if not same_bits(out, good)}
    names = [found.plan._describe(number).name for number in sorted(wrong)]
    return names + [name for name, table, out in found.tables if not same_bits(out, table)]


def _check_relations(
    found: Match, slots: list[Slot], plan_names: list[str], tables: Mapping[str, torch.Tensor]
) -> None:
    """A view or a computed tensor is of the plan's source, and not of one that the model keeps."""
    plan, kept = found.plan, set(found.kept)

    @cache
    def closure(number: int) -> frozenset[int]:
        reached, new = set[int](), {number}
        while new:
            reached |= new
            new = {source for each in new for source in plan._sources(each)} - reached
        return frozenset(reached)

    pairs = [
        (slot, plan._by_any_name.get(name)) for slot, name in zip(slots, plan_names, strict=True)
    ]
    chosen = {tensor.number: tensor for slot, tensor in pairs if tensor and slot.name not in kept}
    drawn = [tensor for tensor in chosen.values() if is_drawn(plan, tensor.number)]
    needs = {n: t for t in drawn for n in closure(t.number) if n not in chosen}
    complaints = Complaints()
    for slot, tensor in pairs if needs else ():
        if tensor and slot.name in kept and (shared := closure(tensor.number) & needs.keys()):
            held = Match(plan, found.seed, found.survey)  # an earlier call may have filled it
            if not slot.tensor.is_meta:
                _add(held, slot, tensor, tables.get(tensor.name))
            if slot.tensor.is_meta or differing(held):
                reason = f"made from the same numbers as {slot.name!r}, which is to be kept"
                complaints.add(needs[min(shared)].name, f"{reason}; select both or neither")
    complaints.check("fill")


def _for_this_call(
    plan: Plan, seed: int, names: Iterable[str], base: Base | None
) -> tuple[Plan, Mapping[str, torch.Tensor]]:
    """The plan that gives these tensors for the seed and the base, and its tables that hold."""
    tables: Mapping[str, torch.Tensor] = {}
    computed: Collection[str] = ()
    if isinstance(plan, TracedPlan):
        plan = plan.at(seed, names)
        computed = plan.computed
        tables = {n: t for n, t in plan.tables.items() if seed == plan.seed or n not in computed}
    if not base:
        return plan, tables
    lookup, based = plan._by_any_name, BasedPlan(plan, base)
    return based, {
        name: table
        for name, table in tables.items()
        if (is_drawn(based, lookup[name].number) if name in lookup else name not in computed)
    }


def _add_ordinary(
    found: Match, pairs: Iterable[tuple[Slot, str]], unusual: Container[str]
) -> Iterator[tuple[Slot, str, Tensor | None]]:
    """Takes the tensors that are whole, in place and alone, as most are, and yields the others."""
    lookup, numbers, firsts = found.plan._by_any_name, found.numbers, found.firsts
    targets, shards, known = list[Target](), found.shards, found.survey.known
    for pair in pairs:
        slot, name = pair
        tensor, planned = slot.tensor, lookup.get(name)
        if (
            planned
            and slot.name not in unusual
            and (identity := id(tensor)) not in numbers
            and (number := planned.number) not in firsts
            and not (identity in known or vars(tensor))
            and (fields := direct(number, None, tensor))
            and tensor.shape == planned.shape
        ):
            numbers[identity], firsts[number] = number, pair
            found.slots.append(slot)
            found.ordinary.append(slot)
            targets.append((number, None, tensor))
            shards.append(fields)
        else:
            yield slot, name, planned
    found.targets[:0] = targets


def _add_planned(
    found: Match, slot: Slot, name: str, planned: Tensor, table: torch.Tensor | None
) -> None:
    identity, number = id(slot.tensor), planned.number
    if identity in found.numbers:
        if found.numbers[identity] != number:
            raise Error("the model ties it to another tensor, and the plan does not")
        return
    found.numbers[identity] = number
    _add(found, slot, planned, table)
    first, first_name = found.firsts.setdefault(number, (slot, name))
    if first is not slot and _hold_the_same(found, first, slot):
        if first_name == name and slot.is_saved:
            raise Error(f"it would get the same weights as {first.name!r}")
        if first_name != name and can_tie(first, slot):
            found.broken_ties.append((first, slot))


def match(
    survey: Survey,
    plan: Plan,
    seed: int,
    names: Names | None,
    only: Patterns | None,
    skip: Patterns,
    base: Base | None = None,
) -> Match:
    """Call it without gradients."""
    slots, computed = survey.slots, getattr(plan, "computed", ())
    left_out = _left_out(slots + survey.attributes, only, skip)
    has_random = any(name not in plan for name in computed)
    loose = [slot for slot in survey.attributes if has_random or slot.tensor.is_meta]
    all_names = _plan_names(both := slots + loose, plan, names)
    plan_names = all_names[: len(slots)]
    chosen = (name for slot, name in zip(both, all_names, strict=True) if slot.name not in left_out)
    plan, tables = _for_this_call(plan, seed, chosen, base)
    result, complaints = Match(plan, seed, survey), Complaints()
    if left_out:
        for first, other in kept_ties(slots, plan_names, plan, left_out, (only, skip)):
            left_out.add(other.name)
            if can_tie(first, other):
                result.broken_ties.append((first, other))
    unusual = left_out.union(survey.boxes)
    if tables:
        unusual.update(s.name for s, name in zip(slots, plan_names, strict=True) if name in tables)
    others: list[Slot] = []
    unplanned: list[Slot] = []
    for slot, name, planned in _add_ordinary(result, zip(slots, plan_names, strict=True), unusual):
        others.append(slot)
        if slot.name in left_out:
            result.kept.append(slot.name)
        elif planned is None and name not in tables:
            unplanned.append(slot)
        elif planned is None and base and slot.is_saved:
            reason = "no plan can hold it, so a base cannot give it; leave it with skip="
            complaints.add(slot.name, reason)
        else:
            result.slots.append(slot)
            try:
                if planned:
                    _add_planned(result, slot, name, planned, tables.get(name))
                else:
                    _add(result, slot, None, tables[name])
            except Error as failure:
                complaints.add(slot.name, str(failure))

    is_blank = bool(unplanned) and _was_never_written(slots, left_out)
    for slot in unplanned:
        if id(slot.tensor) in result.numbers:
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
    pairs = zip(loose, all_names[len(slots) :], strict=True)
    named = [(slot, name) for slot, name in pairs if slot.name not in left_out]
    draws_all = not base and not any(slot.name in left_out for slot in others)
    for slot, table in to_restore(named, tables, computed, draws_all, complaints):
        if slot.tensor.is_meta:
            result.blanks.append((slot, table))
        else:
            result.tables.append((slot.name, table, slot.tensor))
    for pair in overlaps(result.ordinary + others, result.shards):
        first, other = sorted(pair, key=lambda slot: slot.name)
        a, b = (result.numbers.get(id(each.tensor)) for each in pair)
        if a != b or (a is not None and not is_same(first.tensor, other.tensor)):
            complaints.add(other.name, f"it shares memory with {first.name!r}, but not its values")
    complaints.check("fill")
    if left_out:
        _check_relations(result, slots, plan_names, tables)
    return result
