"""From a model that was built under a recorder to its tensors' initializers."""

import math
import zlib
from collections.abc import Collection, Container, Hashable, Mapping
from typing import Any

import torch
from torch.nn.modules.conv import _ConvNd

from ..._library import Error
from ..._plan import Plan
from .._fill import DTYPES
from .._slots import Complaints, Slot, matching
from . import tables
from .distributions import Init, finished, folded
from .heap import Heap
from .owners import Owners, is_random
from .regions import Region, append
from .steps import as_map
from .ties import tied_groups
from .traced import Traced, Use
from .values import LOST, OUTSIDE, Given, Origin, constant, kind
from .views import View, remembered, slices, whole

HINT = "give it an initializer with overrides="
_AXES = ("in_axis", "out_axis", "batch_axis", "groups", "blocks")


def view_init(source: str, view: View, steps: list[Any]) -> dict[str, Any]:
    place = {"offset": view.offset, "sizes": view.shape, "strides": view.stride}
    return {"type": "view", "source": source, **place, "map": steps}


def _view(use: Use) -> Init | None:
    """None if strides or a map cannot state it, or if the map could give NaN or overflow."""
    if use.source is None:
        return None
    (name, pin, steps), value = use.source, use.value
    found = pin.view.find(value.view)
    view = found and View.dense(pin.shape).cut(pin.box).take(found)
    if not view or view.under or value.dtype not in DTYPES:
        return None
    rest = as_map(value.steps[len(steps) :])
    if value.steps != steps:
        init = finished(folded(value.draws.init, steps)[0])
        old = {"name": "old", "shape": init.get("view", [1 << 10] * 4)[1::2], "init": init}
        new = {"name": "new", "shape": [], "init": view_init("old", View(0, (1,), (1,)), rest)}
        old["dtype"], new["dtype"] = DTYPES[value._replace(steps=steps).dtype], DTYPES[value.dtype]
        try:
            Plan({"version": 1, "dtype": "f32", "tensors": [old, new]})
        except Error:
            return None
    return view_init(name, view, rest)


def _stated(value: Given, dtype: torch.dtype) -> Init | None:
    if not value.init or (number := value.init.get("value", 0)) in (0, 1):
        return value.init
    if math.isnan(number):
        raise Error(f"it holds NaN; {HINT}")
    return _shortest(number, dtype)


@remembered
def _shortest(number: float, dtype: torch.dtype) -> Init:
    return tables.constant(torch.tensor(number, dtype=dtype, device="cpu"))


def _regions(tensor: Traced) -> list[Region]:
    """With no value that is still a draw."""
    result: list[Region] = []
    for (box, value), uses in tensor.regions:
        if value is LOST and not tensor.is_saved:
            raise Error(f"to_empty drops its values, and nothing computes them again; {HINT}")
        if kind(value) == "unset" and tensor.is_saved:
            raise Error(f"the constructor leaves it uninitialised; {HINT}")
        if kind(value) == "unset":  # a scratch buffer
            result.append(Region(box, constant(0)))
        elif isinstance(value, Given):
            result.append(Region(box, value._replace(init=_stated(value, tensor.tensor.dtype))))
        elif all(use.is_owner for use in uses) and (init := value.init()):
            serials = frozenset(value.draws.serials[n] for n in value.draws.among(value.view))
            append(result, Region(box, Given(init, serials)))
        else:
            for use in uses:
                init = use.value.init() if use.is_owner else _view(use)
                result.append(Region(use.box, Given(init, use.value.origins)))
    return result


def _digests(tensor: Traced) -> list[int]:
    """Of the numbers that no initializer gives."""
    if all(init is not None for _, init in tensor.inits):
        return []
    numbers = tensor.numbers().contiguous()
    if len(tensor.inits) > 1:
        old, numbers = numbers, torch.zeros_like(numbers)
        for box, init in tensor.inits:
            numbers[slices(box)] = old[slices(box)] if init is None else 0
    pieces = torch.split(numbers.unsqueeze(-1).view(torch.uint8).flatten(), 1 << 24)
    # Through a copy, since NumPy would leave a storage unable to be resized.
    return [zlib.crc32(piece.clone().numpy().data) for piece in pieces]


def _override(given: Any, slot: Slot, kernels: Container[int]) -> dict[str, Any] | None:
    """As keys of a tensor's entry, which is where a layout says how fans are counted."""
    axes = {key: given[key] for key in _AXES if key in given} if isinstance(given, Mapping) else {}
    if axes:
        given = {key: each for key, each in given.items() if key not in axes}
    elif id(slot.holder) in kernels and slot.key == "weight":
        axes = {"in_axis": 1}  # its shape alone could be that of a stack of matrices
    return None if given is None else {"init": given, **axes}


class Layout:
    def __init__(
        self,
        model: torch.nn.Module,
        slots: list[Slot],
        heap: Heap,
        overrides: Mapping[str, Any],
        are_independent: bool,
    ) -> None:
        self.heap = heap
        complaints, names = Complaints(), [slot.name for slot in slots]
        self._patterns = {name: p for p in overrides for name in matching(p, names, "overrides")}
        modules = model.modules() if overrides else ()
        kernels = {id(each._parameters) for each in modules if isinstance(each, _ConvNd)}
        self.tensors: list[Traced] = []
        for group in tied_groups(slots, heap, complaints):
            chosen = overrides and [
                self._patterns[s.name] for s in group if s.name in self._patterns
            ]
            override = _override(overrides[chosen[0]], group[0], kernels) if chosen else None
            self.tensors.append(Traced(group, override, heap))
        self.owners = Owners(self.tensors, heap, are_independent)
        self.has_read = heap.operation_count > 0 or any(d.was_read for d in heap.draws.values())
        self.varying: Collection[str] = ()  # tensors and sources that differ at another seed
        self.has_branched = False  # on random numbers, for all that is known
        for tensor in self.tensors:
            try:
                if not tensor.draw:
                    self._describe(tensor)
            except Error as failure:
                complaints.add(tensor.name, str(failure))
        complaints.check("trace", "invalid_layout")
        origins = set[Origin]().union(*(tensor.origins for tensor in self.tensors))
        # Numbers that another run might not repeat.
        self.has_foreign = any(each == OUTSIDE or not is_random([each]) for each in origins)

    def _follows_its_source(self, tensor: Traced) -> bool:
        """A pattern passes over the views of what it also matches."""
        pattern = self._patterns.get(tensor.name)
        sources = [use.source and not use.is_owner and use.source.name for use in tensor.uses]
        sources = [tensor.original.name] if tensor.original else sources
        is_matched = all(name and self._patterns.get(name) == pattern for name in sources)
        return bool(sources) and is_matched and pattern not in (None, tensor.name)

    def _describe(self, tensor: Traced) -> None:
        if tensor.override is not None and self._follows_its_source(tensor):
            tensor.override = None
        if tensor.override is not None or not tensor.regions:
            tensor.inits = [(whole(tensor.shape), (tensor.override or {}).get("init", "zeros"))]
        elif tensor.original:
            init = view_init(tensor.original.name, View.dense(tensor.shape), [])
            tensor.inits = [(whole(tensor.shape), init)]
        else:
            for box, value in _regions(tensor):
                assert isinstance(value, Given)
                tensor.inits.append((box, value.init and finished(value.init)))
                tensor.origins.update(() if value.init else value.origins)

    def summary(self) -> dict[str, Hashable]:
        """Equal for the tensors that two runs have made alike."""
        result: dict[str, Hashable] = {n: str(each) for n, each in self.owners.hidden.items()}
        return result | {each.name: str((each.inits, _digests(each))) for each in self.tensors}

    def bind(self, varying: Collection[str], has_drawn_outside: bool) -> None:
        """Takes the names that differ at another seed. A number that Python read and that shows
        in none of them may have decided a branch, and any tensor can hang on that."""
        self.varying = set(varying)
        is_shown = self.varying - {each.name for each in self.tensors if is_random(each.origins)}
        has_leaked = has_drawn_outside or is_random(self.heap.leaked)
        self.has_branched = is_random(self.heap.decisive) or (has_leaked and not is_shown)

    def forget(self) -> None:
        """Lets go of the model's tensors."""
        for tensor in self.tensors:
            vars(tensor).clear()
