"""From a model that was built under a recorder to its layout."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import torch

from ..._library import Box, Error
from .._fill import DTYPES
from .._slots import Complaints, Slot, matching
from . import tables, values
from .memory import MOST_PARTS, Stroke
from .recorder import Recorder, is_watched
from .values import OUTSIDE, UNSET, Init
from .views import View, overlap, slices, volume, whole, without

MOST_VALUES = 1 << 24  # of a plan
# Unsaved tables beyond these stay out of the plan's text, which should be light enough to share.
MOST_UNSAVED_VALUES = 1 << 22
MOST_IN_AN_UNSAVED_TABLE = 1 << 18

_HINT = "give it an initializer with overrides="


def _visible(strokes: list[Stroke]) -> list[Stroke]:
    """Without those that later ones hide. Only then may memory have been left unset."""
    shown: list[Stroke] = []
    for stroke in reversed(strokes):
        rest = [stroke.box]
        for later in shown:
            rest = [piece for box in rest for piece in without(box, later.box)]
        if rest:
            shown.append(stroke)
    return shown[::-1]


def _is_stated(stroke: Stroke) -> bool:
    """Whether the stroke's initializer, and not its numbers, can go into the plan."""
    init = stroke.value.init
    if init and stroke.value.kind == "sparse":
        return [stop - start for start, stop in stroke.box] == init["view"][1::2]
    return init is not None


def _ties(slots: list[Slot], recorder: Recorder, complaints: Complaints) -> list[list[Slot]]:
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
            if place not in groups and tensor.numel() and slot.is_saved:
                neighbours[storage].append(slot)
            groups.setdefault(place, []).append(slot)
    for sharers in neighbours.values():
        for slot in _overlapping(sharers, recorder) if len(sharers) > 1 else ():
            complaints.add(slot.name, "a view of another tensor, which a plan cannot tie")
    return list(groups.values())


def _overlapping(sharers: list[Slot], recorder: Recorder) -> list[Slot]:
    """Those that may share elements with an earlier one."""
    frame = recorder.memory(sharers[0].tensor).frame
    boxes = [frame.box_of(View.of(slot.tensor)) for slot in sharers]
    return [
        slot
        for i, (slot, box) in enumerate(zip(sharers, boxes, strict=True))
        if any(
            box is None or other is None or overlap(box, other) is not None for other in boxes[:i]
        )
    ]


class Layout:
    def __init__(self, slots: list[Slot], recorder: Recorder, overrides: Mapping[str, Any]) -> None:
        self._recorder = recorder
        self._value_count = 0
        self.tables: dict[str, torch.Tensor] = {}  # unsaved buffers that the plan cannot hold
        self.owners: dict[int, str] = {}  # for each draw, a tensor that the plan draws it into
        self.derived: dict[str, frozenset[int]] = {}  # tensors held as numbers, and their draws
        self.copies: list[str] = []
        self._identities: set[Hashable] = set()

        names = [slot.name for slot in slots]
        chosen = {
            name: init
            for pattern, init in overrides.items()
            for name in matching(pattern, names, "overrides")
        }
        complaints = Complaints()
        groups = _ties(slots, recorder, complaints)
        sizes: Counter[torch.dtype] = Counter({torch.float32: 0})
        for first, *_ in groups:
            if first.tensor.is_floating_point() and first.tensor.dtype in DTYPES:
                sizes[first.tensor.dtype] += first.tensor.numel() * first.is_saved
        self._dtype = sizes.most_common(1)[0][0]
        self.json: dict[str, Any] = {"dtype": DTYPES[self._dtype], "tensors": [], "unsaved": []}
        for group in groups:
            override = next((chosen[slot.name] for slot in group if slot.name in chosen), None)
            try:
                self._add(group, override)
            except Error as failure:
                complaints.add(group[0].name, str(failure))
        complaints.check("trace", "invalid_layout")

    def _add(self, group: list[Slot], override: Any) -> None:
        name, tensor, is_saved = group[0][:3]
        entry: dict[str, Any] = {"name": name, "shape": list(tensor.shape)}
        try:
            if tensor.dtype not in DTYPES:
                raise Error(f"a plan cannot hold {tensor.dtype}")
            entry |= self._inits(name, tensor, is_saved) if override is None else {"init": override}
        except Error:
            if is_saved:
                raise
            self._recorder.realise(tensor)
            self.tables |= dict.fromkeys((slot.name for slot in group), tensor.detach().clone())
            return
        if tensor.dtype != self._dtype or not is_saved:
            entry["dtype"] = DTYPES[tensor.dtype]
        if len(group) > 1:
            entry["aliases"] = [slot.name for slot in group[1:]]
        self.json["tensors" if is_saved else "unsaved"].append(entry)

    def _inits(self, name: str, tensor: torch.Tensor, is_saved: bool) -> dict[str, Any]:
        if not tensor.numel():
            return {"init": "zeros"}
        regions: list[tuple[Box, Init]] = []
        for stroke in _visible(self._recorder.read(tensor)):
            if stroke.value is UNSET and not is_saved:
                regions.append((stroke.box, {"type": "constant", "value": 0}))  # a scratch buffer
            elif stroke.value is UNSET:
                raise Error(f"the constructor leaves it uninitialised; {_HINT}")
            elif _is_stated(stroke):
                regions.append((stroke.box, self._stated(name, stroke)))
            else:
                regions += self._numbers(name, stroke, tensor, is_saved)
        if len(regions) > MOST_PARTS:
            raise Error(f"it is filled in too many pieces; {_HINT}")
        has_base = regions[0][0] == whole(tuple(tensor.shape))
        parts = [
            {"slice": ",".join(f"{start}:{stop}" for start, stop in box), "init": init}
            for box, init in regions[has_base:]
        ]
        return {"init": regions[0][1] if has_base else "zeros", "parts": parts}

    def _stated(self, name: str, stroke: Stroke) -> Init:
        value = stroke.value
        assert value.init is not None
        if value.kind == "constant":
            if math.isnan(value.init["value"]):
                raise Error(f"it holds NaN; {_HINT}")
            return {"type": "constant", "value": tables.literal(value.init["value"])}
        if value.identity is not None:
            if value.identity in self._identities:
                self.copies.append(name)
            self._identities.add(value.identity)
        for draw in value.draws:
            self.owners.setdefault(draw, name)
        return values.finished(value.init)

    def _numbers(
        self, name: str, stroke: Stroke, tensor: torch.Tensor, is_saved: bool
    ) -> list[tuple[Box, Init]]:
        self._recorder.realise(tensor)
        table = tensor.detach()[slices(stroke.box)].resolve_neg()
        if table.isnan().any():
            raise Error(f"it holds NaN, or comes from uninitialised memory; {_HINT}")
        regions = tables.stripes(table, stroke.box)
        if stroke.value.draws and (regions is None or len(regions) > 1 or table.numel() == 1):
            self.derived[name] = self.derived.get(name, frozenset()) | stroke.value.draws
        if regions:
            return regions
        count = volume(stroke.box)
        room = MOST_VALUES - self._value_count
        if not is_saved:
            room = min(MOST_IN_AN_UNSAVED_TABLE, MOST_UNSAVED_VALUES - self._value_count)
        if count > room:
            origin = "no initializer describes it"
            if stroke.value.draws == {OUTSIDE}:
                origin = "its numbers come from outside PyTorch or from before the call"
            raise Error(f"{origin}, and a plan holds 2^24 literal values at most; {_HINT}")
        self._value_count += count
        return [(stroke.box, tables.data(table))]
