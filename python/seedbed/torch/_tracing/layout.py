"""From a model that was built under a recorder to its layout."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

import torch

from ..._library import Box, Error
from ..._plan import Plan
from .._fill import DTYPES
from .._slots import Complaints, Slot, matching
from . import tables, values
from .heap import Heap
from .strokes import MOST_PARTS, Stroke, visible
from .ties import tied_groups
from .values import LOST, OUTSIDE, Init, Value
from .views import slices, volume, whole

MOST_VALUES = 1 << 24  # of a plan
# Unsaved tables beyond these stay out of the plan's text, which should be light enough to share.
MOST_UNSAVED_VALUES = 1 << 22
MOST_IN_AN_UNSAVED_TABLE = 1 << 18

_HINT = "give it an initializer with overrides="


def _part(box: Box, init: Init) -> dict[str, Any]:
    return {"slice": ",".join(f"{start}:{stop}" for start, stop in box), "init": init}


def _entry(shape: tuple[int, ...], regions: list[tuple[Box, Init]]) -> dict[str, Any]:
    has_base = regions[0][0] == whole(shape)
    parts = [_part(box, init) for box, init in regions[has_base:]]
    return {"init": regions[0][1] if has_base else "zeros", "parts": parts}


def _is_stated(stroke: Stroke) -> bool:
    """Whether the stroke's initializer, and not its numbers, can go into the plan."""
    init = stroke.value.init
    if init and stroke.value.kind == "sparse":
        return [stop - start for start, stop in stroke.box] == list(init["view"][1::2])
    return init is not None


def _stated(value: Value, dtype: torch.dtype) -> Init:
    assert value.init is not None
    if value.kind != "constant":
        return values.finished(value.init)
    number = value.init["value"]
    if math.isnan(number):
        raise Error(f"it holds NaN; {_HINT}")
    if number in (0, 1):
        return value.init
    return tables.constant(torch.tensor(number, dtype=dtype, device="cpu"))


class Layout:
    def __init__(self, slots: list[Slot], heap: Heap, overrides: Mapping[str, Any]) -> None:
        self._heap = heap
        self._value_count = 0
        self.tables: dict[str, torch.Tensor] = {}  # unsaved buffers that the plan cannot hold
        self.owners: dict[int, str] = {}  # for each draw, a tensor that the plan draws it into
        self.derived: dict[str, frozenset[int]] = {}  # tensors held as numbers, and their draws
        self.copies: dict[str, None] = {}  # tensors that reuse others' random numbers, in order
        self._uses: Counter[int] = Counter()  # of each draw's elements
        self._identities: set[Hashable] = set()

        names = [slot.name for slot in slots]
        chosen = {
            name: init
            for pattern, init in overrides.items()
            for name in matching(pattern, names, "overrides")
        }
        complaints = Complaints()
        groups = tied_groups(slots, heap, complaints)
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
        if override is None and not is_saved and self._is_lost(tensor):
            raise Error(f"to_empty drops its values, and nothing computes them again; {_HINT}")
        entry: dict[str, Any] = {"name": name, "shape": list(tensor.shape)}
        try:
            if tensor.dtype not in DTYPES:
                raise Error(f"a plan cannot hold {tensor.dtype}")
            entry |= self._inits(name, tensor, is_saved) if override is None else {"init": override}
        except Error:
            if is_saved:
                raise
            self._heap.realise(tensor)
            self.tables |= dict.fromkeys((slot.name for slot in group), tensor.detach().clone())
            return
        if tensor.dtype != self._dtype or not is_saved:
            entry["dtype"] = DTYPES[tensor.dtype]
        if len(group) > 1:
            entry["aliases"] = [slot.name for slot in group[1:]]
        self.json["tensors" if is_saved else "unsaved"].append(entry)

    def _is_lost(self, tensor: torch.Tensor) -> bool:
        return any(stroke.value is LOST for stroke, _ in visible(self._heap.read(tensor)))

    def _inits(self, name: str, tensor: torch.Tensor, is_saved: bool) -> dict[str, Any]:
        if not tensor.numel():
            return {"init": "zeros"}
        regions: list[tuple[Box, Init]] = []
        for stroke, shown in visible(self._heap.read(tensor)):
            if stroke.value.kind == "unset":
                if is_saved:
                    raise Error(f"the constructor leaves it uninitialised; {_HINT}")
                regions.append((stroke.box, {"type": "constant", "value": 0}))  # a scratch buffer
            elif _is_stated(stroke) and self._is_as_read(name, tensor, stroke, shown):
                self._claim(name, stroke.value, sum(map(volume, shown)))
                regions.append((stroke.box, _stated(stroke.value, tensor.dtype)))
            else:
                regions += self._numbers(name, stroke, tensor, is_saved)
        if len(regions) > MOST_PARTS + 1:
            raise Error(f"it is filled in too many pieces; {_HINT}")
        return _entry(tuple(tensor.shape), regions)

    def _is_as_read(
        self, name: str, tensor: torch.Tensor, stroke: Stroke, shown: list[Box]
    ) -> bool:
        """Whether the plan draws the numbers that other tensors, such as a norm, came from."""
        if not any(draw in self._heap.keys for draw in stroke.value.draws):
            return True
        self._heap.realise(tensor)
        inits = _entry(tuple(tensor.shape), [(stroke.box, _stated(stroke.value, tensor.dtype))])
        plan = Plan({"tensors": [{"name": name, "shape": list(tensor.shape), **inits}]})
        rounding = max(1e-4, 4 * torch.finfo(tensor.dtype).eps)
        for box in map(slices, shown):
            drawn = torch.from_numpy(plan.numpy(name, self._heap.seed, slice=box))
            if not (tensor.detach()[box] - drawn).norm() <= rounding * drawn.norm():
                return False
        return True

    def _claim(self, name: str, value: Value, count: int) -> None:
        """Notes that the plan draws so many elements for the tensor, in place of the value's."""
        is_copy = value.identity is not None and value.identity in self._identities
        self._identities.add(value.identity)
        for draw in value.draws:
            self.owners.setdefault(draw, name)
            size = self._heap.draw_sizes[draw]
            self._uses[draw] += min(count // len(value.draws), size)
            is_copy |= self._uses[draw] > size
        if is_copy:
            self.copies[name] = None

    def _numbers(
        self, name: str, stroke: Stroke, tensor: torch.Tensor, is_saved: bool
    ) -> list[tuple[Box, Init]]:
        self._heap.realise(tensor)
        table = tensor.detach()[slices(stroke.box)].resolve_neg()
        if table.isnan().any():
            raise Error(f"it holds NaN, or comes from uninitialised memory; {_HINT}")
        if stroke.value.draws:
            self.derived[name] = self.derived.get(name, frozenset()) | stroke.value.draws
        if regions := tables.stripes(table, stroke.box):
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
