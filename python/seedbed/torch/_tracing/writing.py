"""From a layout to its plan, and to the numbers that the plan's text leaves out."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from .._fill import DTYPES
from .._match import TracedPlan
from .._slots import Complaints
from . import tables
from .layout import HINT, Layout
from .owners import is_random
from .traced import Traced
from .values import OUTSIDE, Origin
from .views import slices

MOST_VALUES = 1 << 24  # of a plan
# Unsaved tables beyond these stay out of the plan's text, which should be light enough to share.
MOST_UNSAVED_VALUES = 1 << 22
MOST_IN_AN_UNSAVED_TABLE = 1 << 18

Entry = dict[str, Any]


def _too_much(tensor: Traced) -> str:
    if tensor.tensor.dtype not in DTYPES:
        return f"a plan cannot hold {tensor.tensor.dtype}"
    cause = "no initializer describes it"
    if tensor.origins == {OUTSIDE}:
        cause = "its numbers come from outside PyTorch or from before the call"
    return f"{cause}, and a plan holds 2^24 literal values at most; {HINT}"


class Writer:
    """With `has_values`, the text holds numbers where there is room for them."""

    def __init__(self, layout: Layout, has_values: bool) -> None:
        self._layout, self._has_values, self._value_count = layout, has_values, 0
        self._complaints = Complaints()
        self._tables: dict[str, torch.Tensor] = {}
        self._computed: set[str] = set()
        sizes: Counter[torch.dtype] = Counter({torch.float32: 0})
        for each in layout.tensors:
            if (dtype := each.tensor.dtype).is_floating_point and dtype in DTYPES:
                sizes[dtype] += math.prod(each.shape) * each.is_saved
        self._dtype = sizes.most_common(1)[0][0]
        self._inits = {tensor.name: self._inits_of(tensor) for tensor in layout.tensors}

    def plan(self) -> TracedPlan:
        lists: dict[str, list[Entry]] = {"tensors": [], "unsaved": [], "sources": []}
        for tensor in self._layout.tensors:
            if entry := self._entry(tensor):
                lists["tensors" if tensor.is_saved else "unsaved"].append(entry)
        for name, source in self._layout.owners.hidden.items():
            entry = {"name": name, **source}
            if (dtype := entry.pop("dtype")) != self._dtype:
                entry["dtype"] = DTYPES[dtype]
            if name in self._layout.varying:
                entry["computed"] = self._record([name], set())
            lists["sources"].append(entry)
        self._complaints.check("trace", "invalid_layout")
        seed = str(self._layout.heap.seed)
        plan = TracedPlan({"version": 1, "dtype": DTYPES[self._dtype], "seed": seed, **lists})
        plan.tables, plan.computed = self._tables, self._computed
        return plan

    def _entry(self, tensor: Traced) -> Entry | None:
        name, *aliases = names = [slot.name for slot in tensor.slots]
        inits, origins, dtype = self._inits[name], tensor.origins, tensor.tensor.dtype
        given = () if tensor.draw else tensor.inits
        viewed = [i["source"] for _, i in given if isinstance(i, Mapping) and "sizes" in i]
        if inits is None or (viewed and None in (self._inits.get(each, {}) for each in viewed)):
            # Its numbers stay out of the text, and so do its draws, which then hold for one seed.
            inits, origins = None, {o for (_, value), _ in tensor.regions for o in value.origins}
        entry: Entry = {"name": name, "shape": tensor.tensor.shape}
        if aliases:
            entry["aliases"] = aliases
        if (
            name in self._layout.varying
            or self._layout.has_branched
            or (origins and is_random(origins))
        ):
            entry["computed"] = self._record(names, origins)
        if inits is None:
            tensor.numbers()
            self._tables |= dict.fromkeys(names, tensor.tensor.detach())
        if dtype not in DTYPES or (inits is None and "computed" not in entry):
            if tensor.is_saved and self._has_values:
                self._complaints.add(name, _too_much(tensor))
            return None
        if name in self._layout.owners.lent_keys and not (viewed and inits):
            entry["key"] = f"{name}#"  # it draws nothing, but only a view can do without a key
        if dtype != self._dtype or not tensor.is_saved:
            entry["dtype"] = DTYPES[dtype]
        return entry | (tensor.override or {}) | (inits or {})

    def _record(self, names: list[str], origins: set[Origin]) -> Entry:
        """Notes a tensor as computed."""
        self._computed.update(names)
        heap = self._layout.heap
        origins = origins | heap.leaked if names[0] in self._layout.varying else origins
        sources = [each for each in self._layout.owners.sources(origins) if each.name != names[0]]
        for source in sources:
            if source.override is not None and not source.is_one_draw():
                reason = "an override cannot reach what is computed from it"
                self._complaints.add(source.name, reason)
        planned = [source.name for source in sources if source.tensor.dtype in DTYPES]
        return {"seed": str(heap.seed), "from": planned}

    def _inits_of(self, tensor: Traced) -> Entry | None:
        """None for one whose numbers cannot go into the plan."""
        if tensor.draw:
            return {"init": tensor.inits[0][1]}
        if tensor.tensor.dtype not in DTYPES:
            return None
        shape, regions = tensor.tensor.shape, []
        for box, init in tensor.inits:
            if init is None:
                table = tensor.numbers()[slices(box)]
                if (has_nan := table.isnan().any()) and tensor.is_saved:
                    reason = "it holds NaN, or comes from uninitialised memory"
                    self._complaints.add(tensor.name, f"{reason}; {HINT}")
                if has_nan or not self._has_values:
                    return None
                if not tensor.tensor.is_complex() and (runs := tables.stripes(table, box)):
                    regions += runs
                    continue
                room = MOST_VALUES - self._value_count
                if not tensor.is_saved:
                    room = min(MOST_IN_AN_UNSAVED_TABLE, MOST_UNSAVED_VALUES - self._value_count)
                if table.numel() > room:
                    return None
                self._value_count += table.numel()
                init = tables.data(table)
            regions.append((box[: len(shape)], init))
        return tables.entry(shape, regions)
