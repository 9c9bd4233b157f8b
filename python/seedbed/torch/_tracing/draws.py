"""A run's random numbers, and the keys that make them."""

import bisect
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._library import Box
from ..._plan import Plan
from .._fill import DTYPES
from .distributions import Init, finished, folded, placed
from .generators import Redraw
from .steps import Step, Steps, common_length, run
from .tables import entry
from .values import Drawn
from .views import View, components, extents, whole


def outline(steps: Steps) -> tuple[Hashable, ...]:
    """All that matters to which word makes which number. Scales may differ from run to run."""
    return tuple("negation" if s.negates else s if s.name == "mask" else s.name for s in steps)


class Pin(NamedTuple):
    """Says that the numbers at some addresses are those of a box of one of the plan's tensors."""

    key: str
    shape: tuple[int, ...]
    box: Box
    view: View
    outline: tuple[Hashable, ...] = ()  # of the steps that its distribution has taken in
    override: Any = None  # keys of the tensor's entry


class Keys:
    def __init__(self) -> None:
        self.pins: list[Pin] = []  # later ones hold
        self.rest: dict[int, str] = {}  # by a draw's number, for its elements that no pin has

    @cached_property
    def _spans(self) -> Any:
        return np.array([pin.view.span() for pin in self.pins], np.int64).reshape(-1, 2).T.copy()

    def near(self, view: View) -> list[Pin]:
        """The pins in a view's span, once all of them are there."""
        (starts, stops), (start, stop) = self._spans, view.span()
        return [self.pins[i] for i in np.flatnonzero((starts < stop) & (stops > start))]


# Fills a tensor as the constructor asked, from this generator.
Refill = Callable[[torch.Tensor, torch.Generator], object]


class Recipe(NamedTuple):
    """What the calls have in common that draw one distribution into tensors of one layout."""

    init: Init
    dtype: torch.dtype  # of a component
    dense: View  # of as many numbers, in that shape
    label: str  # of the distribution
    words: str  # equal for draws that move a generator equally far
    numbers: str  # equal for draws that make equal numbers of those words
    redraw: Redraw

    @staticmethod
    def of(tensor: torch.Tensor, init: Init, refill: Refill) -> "Recipe":
        shape, stride, dtype = tensor.shape, tensor.stride(), tensor.dtype
        view = View.of(tensor)

        def redraw(generator: torch.Generator) -> torch.Tensor:
            refill(out := torch.empty_strided(shape, stride, dtype=dtype, device="cpu"), generator)
            return components(out)

        label, order = repr((dtype.to_real(), sorted(init.items()))), view.order()[1]
        words, numbers = f"{init['type']} {dtype} {order}", f"{label} {order}"
        return Recipe(init, dtype.to_real(), View.dense(view.shape), label, words, numbers, redraw)


def generate(
    key: str,
    shape: tuple[int, ...],
    inits: Mapping[str, Any],
    box: Box,
    dtype: torch.dtype,
    seed: int,
) -> torch.Tensor:
    tensor = {"name": key, "shape": shape, **inits}
    plan = Plan({"version": 1, "dtype": DTYPES[dtype], "tensors": [tensor]})
    out = torch.empty(extents(box), dtype=dtype, device="cpu")
    plan._fill([(0, box, DTYPES[dtype], out.data_ptr(), out.nbytes)], seed, torch.get_num_threads())
    return out


class Draws:
    """All the draws of one distribution, end to end, so that a view can span a loop of them."""

    def __init__(self, init: Init, dtype: torch.dtype, label: str, number: int, seed: int) -> None:
        self.init, self.dtype, self.label, self.number, self.seed = init, dtype, label, number, seed
        self.is_matrix = "view" in init  # whose elements depend on each other. There is one draw.
        self.starts = [0]
        self.serials: list[int] = []  # each draw's place among those of all distributions
        self.keys = Keys()
        # For draws from a generator that the constructor seeded: makes that generator's numbers.
        self.seeded: dict[int, Callable[[], torch.Tensor]] = {}
        self.was_read = False

    @cached_property
    def stated(self) -> Init:
        return finished(self.init)

    def add(self, dense: View, serial: int, redraw: Callable[[], torch.Tensor] | None) -> Drawn:
        if redraw:
            self.seeded[len(self.starts) - 1] = redraw
        self.serials.append(serial)
        start, (_, shape, stride, _) = self.starts[-1], dense
        self.starts.append(start + (shape[0] * stride[0] if shape else 1))
        return Drawn(self, View(start, shape, stride))

    def among(self, view: View) -> range:
        """The numbers of the draws in a view's span."""
        start, stop = view.span()
        return range(bisect.bisect(self.starts, start) - 1, bisect.bisect_left(self.starts, stop))

    def keeps_its_own(self, number: int) -> bool:
        return number in self.seeded and number not in self.keys.rest

    def pin(self, key: str, start: int, stop: int, steps: Steps = ()) -> Pin:
        """For a tensor that holds these addresses in order. A matrix is drawn whole."""
        matrix = self.init.get("view")
        view = View.dense(matrix[1::2]) if matrix else View.dense([stop - start], start)
        return Pin(key, view.shape, whole(view.shape), view, outline(steps))

    def numbers(self, value: Drawn) -> torch.Tensor:
        """The very numbers that the plan gives, so steps are folded as far as it folds them."""
        self.was_read = True
        view, span, steps = value.view, value.view.span(), value.steps
        pins = self.keys.near(view)
        rest = () if any(pin.view.find(view) for pin in pins) else self.among(view)
        layers = [*map(self._rest, rest), *((pin, None) for pin in pins)]
        counts = [common_length([outline(steps), pin.outline]) for pin, _ in layers]
        # A mask that is not folded goes by position, so it waits until the layers are gathered.
        names = [*(step.name for step in steps), "mask"]
        stop = names.index("mask", min(counts))

        made = []
        for (pin, own), count in zip(layers, counts, strict=True):
            count = min(count, stop)
            place, numbers = (pin.view, own()) if own else self._generate(pin, steps[:count], span)
            for step in steps[count:stop]:
                numbers = run(step, numbers)
            made.append((place, numbers))
        start = min(place.span()[0] for place, _ in made)
        flat = made[0][1].new_empty(max(place.span()[1] for place, _ in made) - start)
        for place, numbers in made:
            if place.under:
                flat[place.addresses() - start] = numbers.flatten()
            else:
                _on(flat, place, start).copy_(numbers.reshape(place.shape))
        result = flat[view.addresses() - start] if view.under else _on(flat, view, start)
        if value.mask and stop < len(steps):
            zeros = value.mask.draws.numbers(value.mask).reshape(result.shape) == 0
            result = result.masked_fill(zeros, 0)
        for step in steps[stop + 1 :]:
            result = run(step, result)
        return result

    def _rest(self, number: int) -> tuple[Pin, Callable[[], torch.Tensor] | None]:
        key = self.keys.rest.get(number, f"draw {self.number}.{number}")
        own = self.seeded[number] if self.keeps_its_own(number) else None
        return self.pin(key, self.starts[number], self.starts[number + 1]), own

    def _generate(self, pin: Pin, steps: Steps, span: tuple[int, int]) -> tuple[View, torch.Tensor]:
        """A pin's numbers after these steps, and their addresses."""
        dtype = steps[-1].dtype if steps else self.dtype
        # The plan's numbers rise with their words, so before a negation they must fall.
        is_mirrored = pin.outline[len(steps) :].count("negation") % 2
        init, _ = folded(self.init, steps + (Step("scale", (-1,), dtype),) * is_mirrored)
        init = finished(placed(init, pin.view) or init)
        inits = entry(pin.shape, [(pin.box, init)])
        if pin.override is not None and len(steps) == len(pin.outline):
            inits = pin.override
        box, view = pin.box, pin.view
        if box and view.order() == (rows := View.dense(extents(box), view.offset)).order():
            first = max(0, (span[0] - view.offset) // rows.stride[0])  # of the rows that are read
            last = min(rows.shape[0], -((view.offset - span[1]) // rows.stride[0]))
            box = ((box[0][0] + first, box[0][0] + last), *box[1:])
            view = View.dense(extents(box), view.offset + first * rows.stride[0])
        numbers = generate(pin.key, pin.shape, inits, box, dtype, self.seed)
        return view, numbers.neg_() if is_mirrored else numbers


def _on(flat: torch.Tensor, view: View, start: int) -> torch.Tensor:
    return flat.as_strided(view.shape, view.stride, view.offset - start)
