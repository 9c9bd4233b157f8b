"""All the storages that a constructor has touched."""

import itertools
import math
import mmap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from .._fill import PLAIN
from . import values
from .draws import Draws, Keys, Recipe, generate
from .generators import Generators
from .regions import Form, Memory, Region, visible
from .values import FOREIGN, UNSET, Drawn, Given, Origin, Value, kind
from .views import View, components, extents, fills_storage, slices, whole

LEAST_MAPPED_BYTES = 1 << 20
_CPU = torch.device("cpu")
_MAP_NORESERVE = 0x4000  # Python's mmap names it only from 3.13 on
# Sizes and indices, which some of PyTorch reads behind the dispatcher's back, are written at once.
_MOST_EAGER_BYTES = 1 << 10


class Filling(NamedTuple):
    """A whole tensor, and what one call has put in it."""

    form: Form
    content: Given | Recipe


def is_watched(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) in PLAIN or not tensor._python_dispatch  # type: ignore[attr-defined]
    is_dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    return is_plain and tensor.is_cpu and is_dense


def _flat(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage)


def _render(out: torch.Tensor, regions: Iterable[Region]) -> None:
    for box, value in regions:
        shape = extents(box)
        piece = out if shape == out.shape else out[slices(box)]
        if isinstance(value, Drawn):
            piece.copy_(value.draws.numbers(value).reshape(shape))
        elif kind(value) == "diagonal":
            piece.copy_(
                generate("eye", shape, {"init": value.init}, whole(shape), torch.float32, 0)
            )
        else:  # NaN shows through whatever is computed from memory that nothing wrote
            piece.fill_((value.init or {}).get("value", math.nan if out.is_floating_point() else 0))


class Heap:
    def __init__(self, seed: int, keys: Mapping[str, Keys] | None, will_fill: bool) -> None:
        self.seed = seed
        self.keys = keys  # that an earlier run found, by the label of the draws
        self.will_fill = will_fill  # whether the tensors' memory is going to be used
        self.generators = Generators(seed)
        self.draws: dict[str, Draws] = {}
        self._serials = itertools.count()
        self.has_equal_draws = False  # from a generator that came back to a state
        self.operation_count = 0  # of random operations that really ran
        self.leaked: set[Origin] = set()  # numbers that went where they cannot be followed
        self.decisive: set[Origin] = set()  # those that went as booleans or integers
        self.memories: WeakKeyDictionary[torch.UntypedStorage, Memory] = WeakKeyDictionary()

    def reseed(self, seed: int) -> None:
        """After a run that has read no random numbers."""
        self.seed = seed
        for draws in self.draws.values():
            draws.seed = seed

    # Storages

    def memory(self, tensor: torch.Tensor) -> Memory:
        storage = tensor.untyped_storage()
        memory = self.memories.get(storage)
        if memory is None:
            memory = self._start(tensor, FOREIGN, is_real=True)
            memory.is_shared = not storage.resizable()  # as after torch.from_numpy
        elif memory.byte_count != storage.nbytes():  # through the storage's own resize_
            memory = self._start(tensor, UNSET, is_real=False)
        memory.is_fresh = False
        return memory

    def fresh(self, tensor: torch.Tensor) -> Region | None:
        """If one call has filled just this tensor, and nothing can have come from its numbers."""
        memory = self._exactly(tensor)
        return memory.regions[0] if memory and memory.is_fresh else None

    def _exactly(self, tensor: torch.Tensor) -> Memory | None:
        """The memory, if the tensor is its frame."""
        memory = self.memories.get(storage := tensor.untyped_storage())
        is_frame = (
            memory
            and (tensor.dtype, storage.nbytes()) == (memory.dtype, memory.byte_count)
            and (tensor.storage_offset(), tensor.shape, tensor.stride(), None) == memory.frame
        )
        return memory if is_frame and not tensor.is_neg() else None

    def _start(self, tensor: torch.Tensor, value: Value, is_real: bool) -> Memory:
        form = Form.of(tensor)
        regions = [Region(whole(form.frame.shape), value)]
        memory = self.memories[tensor.untyped_storage()] = Memory(form, regions, is_real)
        return memory

    def allocate(
        self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, value: Value
    ) -> torch.Tensor:
        size = View(0, tuple(shape), tuple(strides)).reach() * dtype.itemsize + dtype.itemsize
        self._start(tensor := self._empty(shape, strides, dtype, size), value, is_real=False)
        return tensor

    def _empty(
        self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, size: int
    ) -> torch.Tensor:
        if self.will_fill or size < LEAST_MAPPED_BYTES or not all(shape):
            return torch.empty_strided(shape, strides, dtype=dtype, device=_CPU)
        # Address space alone. The system would refuse to promise a tensor larger than its RAM.
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
        storage = torch.frombuffer(pages, dtype=dtype).untyped_storage()
        return torch.empty(0, dtype=dtype, device=_CPU).set_(storage, 0, shape, strides)

    def can_describe(self, tensor: torch.Tensor) -> bool:
        """Whether a description of a write to it would stay true."""
        is_plain = is_watched(tensor) and tensor.numel() > 0 and not tensor.is_conj()
        return is_plain and not self.memory(tensor).is_shared

    # Reading

    def read(self, tensor: torch.Tensor) -> list[Region]:
        if not is_watched(tensor) or not tensor.numel():
            return [Region(whole(tensor.shape), Given())]
        regions = self.memory(tensor).read(tensor)
        box, value = regions[0]
        is_known = len(regions) == 1 and kind(value) == "numbers" and not values.is_random(value)
        if is_known and not View.of(tensor).reach():
            self.realise(tensor)
            return [Region(box, values.constant(tensor[(0,) * tensor.ndim].item()))]
        return regions

    def origin(self, tensors: Iterable[torch.Tensor]) -> Given:
        """For numbers that are computed from these tensors."""
        return values.numbers(region.value for tensor in tensors for region in self.read(tensor))

    def realise(self, *tensors: torch.Tensor) -> None:
        self.settle(t.untyped_storage() for t in tensors if is_watched(t) and self.memory(t))

    def settle(self, storages: Iterable[torch.UntypedStorage]) -> None:
        for storage in storages:
            memory = self.memories[storage]
            if not memory.is_real and 0 < memory.byte_count == storage.nbytes():
                _, shape, stride, _ = memory.frame
                _render(_flat(storage, memory.dtype).as_strided(shape, stride), memory.regions)
            memory.is_real = True

    def pending(self) -> list[torch.UntypedStorage]:
        return [storage for storage, memory in self.memories.items() if not memory.is_real]

    def leak(self, tensors: Sequence[torch.Tensor], is_decisive: bool = False) -> None:
        """For tensors whose numbers Python is about to read."""
        self.realise(*tensors)
        origins = self.origin(tensors).origins
        self.leaked |= origins
        if is_decisive or not any(t.is_floating_point() or t.is_complex() for t in tensors):
            self.decisive |= origins

    def share(self, tensor: torch.Tensor) -> None:
        """For a tensor whose memory others can now read and write."""
        if is_watched(tensor):
            sources = [region.value for region in self.memory(tensor).regions]
            self._start(tensor, values.numbers([*sources, FOREIGN]), is_real=True).is_shared = True

    # Writing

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
                _render(drawn, [region])
                for piece in map(slices, shown):
                    out[piece] = drawn[piece]

    def resize(self, tensor: torch.Tensor, run: Callable[[], object]) -> None:
        storage = tensor.untyped_storage()
        self.realise(tensor)
        old = self.memory(tensor)
        run()
        if storage.nbytes() != old.byte_count:
            new = _flat(storage, old.dtype)[old.byte_count // old.dtype.itemsize :]
            _render(new, [Region(whole(new.shape), UNSET)])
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
        if is_real := is_real or "numbers" in kinds:
            self.realise(out)
            _render(components(out.detach()), regions)
        memory.regions, memory.is_real = after, is_real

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
        is_given = isinstance(content, Given)
        value = content if isinstance(content, Given) else self.draw(content, generator)
        memory.regions = [Region(whole(memory.frame.shape), value)]
        memory.is_real = is_given and value is not UNSET and memory.byte_count <= _MOST_EAGER_BYTES
        memory.is_fresh = True
        if memory.is_real:
            _render(tensor.detach(), memory.regions)

    def copy_storage(self, out: torch.Tensor, source: torch.Tensor) -> bool:
        """For a copy of raw bytes, which is how copy.deepcopy takes a buffer."""
        old = self.memory(source)
        kinds = {kind(region.value) for region in old.regions}
        is_whole = all(
            t.is_contiguous() and t.nbytes == t.untyped_storage().nbytes() == old.byte_count
            for t in (out, source)
        )
        if is_copied := is_whole and "drawn" in kinds and "numbers" not in kinds:
            form = Form(old.dtype, old.frame, old.byte_count)
            self.memories[out.untyped_storage()] = Memory(form, old.regions, False)
        return is_copied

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
