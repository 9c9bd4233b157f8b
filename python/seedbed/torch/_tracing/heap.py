"""A run's writes to its storages, and its draws."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import torch

from . import values
from .draws import Draws, Keys, Recipe
from .generators import Generators
from .memories import Memories, flat, is_watched, render
from .regions import Form, Memory, Region, visible
from .values import UNSET, Drawn, Given, kind
from .views import View, components, fills_storage, slices, whole

# Sizes and indices, which some of PyTorch reads behind the dispatcher's back, are written at once.
_MOST_EAGER_BYTES = 1 << 10


class Filling(NamedTuple):
    """A whole tensor, and what one call has put in it."""

    form: Form
    content: Given | Recipe


class Heap(Memories):
    def __init__(self, seed: int, keys: Mapping[str, Keys] | None, will_fill: bool) -> None:
        super().__init__(will_fill)
        self.seed = seed
        self.keys = keys  # that an earlier run found, by the label of the draws
        self.generators = Generators(seed)
        self.draws: dict[str, Draws] = {}
        self._serials = itertools.count()
        self.has_equal_draws = False  # from a generator that came back to a state
        self.operation_count = 0  # of random operations that really ran

    def reseed(self, seed: int) -> None:
        """After a run that has read no random numbers."""
        self.seed = seed
        for draws in self.draws.values():
            draws.seed = seed

    def unseal(self, tensors: Iterable[torch.Tensor]) -> None:
        """Before an operation really writes them."""
        for tensor in filter(is_watched, tensors):
            self.memory(tensor).seal = None

    def discard(self, tensor: torch.Tensor, sources: Sequence[torch.Tensor] = ()) -> None:
        """Forgets a storage's past, if the tensor is all of it and is about to be overwritten."""
        storage = tensor.untyped_storage()
        is_read = any(is_watched(each) and each.untyped_storage() is storage for each in sources)
        if not is_read and fills_storage(tensor):
            self._start(tensor, UNSET, is_real=False)

    def note(self, tensor: torch.Tensor, regions: list[Region], is_written: bool) -> None:
        """After an operation has really made the tensor, or written it."""
        storage = tensor.untyped_storage()
        memory = self.memories.get(storage)
        if memory is None or memory.byte_count != storage.nbytes():
            old = memory.regions if memory else []
            value = values.numbers(region.value for region in (*old, *regions))
            memory = self._start(tensor, value, is_real=True)
        elif not is_written:
            return  # a view after all
        if tensor.numel():
            memory.regions = memory.after_writing(tensor, regions)
        for region, shown in visible(regions):
            if kind(region.value) == "drawn":  # PyTorch's last bit may not be the plan's
                drawn = torch.empty_like(out := components(tensor.detach()))
                render(drawn, [region])
                for piece in map(slices, shown):
                    out[piece] = drawn[piece]
        self._seal(storage, memory)

    def resize(self, tensor: torch.Tensor, run: Callable[[], object]) -> None:
        storage = tensor.untyped_storage()
        self.realise(tensor)
        old = self.memory(tensor)
        run()
        if storage.nbytes() != old.byte_count:
            new = flat(storage, old.dtype)[old.byte_count // old.dtype.itemsize :]
            render(new, [Region(whole(new.shape), UNSET)])
            value = values.numbers(region.value for region in old.regions)
            self._start(tensor, value if old.byte_count else UNSET, is_real=old.byte_count > 0)

    def write(self, out: torch.Tensor, regions: list[Region]) -> None:
        """Puts a write off, if it can."""
        memory = self.memory(out)
        after = memory.after_writing(out, regions)
        kinds = {kind(region.value) for region in after}
        if memory.byte_count <= _MOST_EAGER_BYTES:
            is_real = "drawn" not in kinds
        else:
            is_real = memory.is_real and not fills_storage(out)
        if is_real := is_real or "numbers" in kinds or memory.is_exposed:
            self.realise(out)
            render(components(out.detach()), regions)
        memory.regions, memory.is_real = after, is_real
        self._seal(out.untyped_storage(), memory)

    def fill(
        self,
        tensor: torch.Tensor,
        content: Given | Recipe,
        generator: torch.Generator | None = None,
    ) -> Filling | None:
        """Returns what would do it again, if the tensor is a whole storage of real numbers."""
        if fills_storage(tensor) and not tensor.is_complex() and not tensor.is_neg():
            memory = self._start(tensor, UNSET, is_real=False)
            self._fill_whole(tensor, memory, content, generator)
            return Filling(Form.of(tensor), content)
        value = content if isinstance(content, Given) else self.draw(content, generator)
        if value is not UNSET:
            self.discard(tensor)
            self.write(tensor, [Region(whole(View.of(tensor).shape), value)])
        return None

    def repeat(self, filling: Filling, tensor: torch.Tensor | None) -> torch.Tensor | None:
        """In a new tensor, or else in this one unless it is laid out in another way."""
        form, content = filling
        if tensor is None:
            _, shape, strides, _ = form.frame
            tensor = self._empty(shape, strides, form.dtype, form.byte_count)
            memory = self.memories[tensor.untyped_storage()] = Memory(form, [], False)
        elif (old := self._exactly(tensor)) and old.frame == form.frame and not old.is_shared:
            memory = old
        else:
            return None
        self._fill_whole(tensor, memory, content, None)
        return tensor

    def _fill_whole(
        self,
        tensor: torch.Tensor,
        memory: Memory,
        content: Given | Recipe,
        generator: torch.Generator | None,
    ) -> None:
        value = content if isinstance(content, Given) else self.draw(content, generator)
        memory.regions = [Region(whole(memory.frame.shape), value)]
        is_eager = (
            value is content and value is not UNSET and memory.byte_count <= _MOST_EAGER_BYTES
        )
        memory.is_real, memory.is_fresh = is_eager or memory.is_exposed, not memory.is_exposed
        if memory.is_real:
            render(tensor.detach(), memory.regions)
        self._seal(tensor.untyped_storage(), memory)

    def copy_storage(self, out: torch.Tensor, source: torch.Tensor) -> bool:
        """For a copy of raw bytes, which is how copy.deepcopy takes a buffer."""
        old = self.memory(source)
        kinds = {kind(region.value) for region in old.regions}
        is_whole = all(
            t.is_contiguous() and t.nbytes == t.untyped_storage().nbytes() == old.byte_count
            for t in (out, source)
        )
        is_described = "drawn" in kinds and "numbers" not in kinds
        if not (is_whole and is_described) or self.memory(out).is_exposed:
            return False
        form, storage = Form(old.dtype, old.frame, old.byte_count), out.untyped_storage()
        self._seal(storage, memory := Memory(form, old.regions, False))
        self.memories[storage] = memory
        return True

    def draw(self, recipe: Recipe, generator: torch.Generator | None) -> Drawn:
        init, dtype, dense, label, words, numbers, redraw = recipe
        state = self.generators.put_off(generator, words, redraw)
        if drawn := state.drawn.get(numbers):
            self.has_equal_draws = True
            return drawn
        if "view" in init:
            label += f" {len(self.draws)}"  # no two matrices are end to end
        if not (draws := self.draws.get(label)):
            draws = self.draws[label] = Draws(init, dtype, label, len(self.draws), self.seed)
            draws.keys = (self.keys or {}).get(label, draws.keys)
        own = (lambda: redraw(state.generator())) if state.is_seeded else None
        drawn = state.drawn[numbers] = draws.add(dense, next(self._serials), own)
        return drawn

    def is_pinned(self, draws: Draws) -> bool:
        """Whether they were read with an earlier run's keys, which must then stay."""
        return draws.was_read and self.keys is not None
