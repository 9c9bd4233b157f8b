"""All the storages that a constructor has touched."""

import mmap
from collections.abc import Callable, Iterable, Mapping, Sequence
from weakref import WeakKeyDictionary

import torch

from ..._plan import Plan
from .._fill import PLAIN
from . import values
from .memory import Memory, blank, flat_tensor
from .strokes import Stroke
from .values import OUTSIDE, UNSET, Init, Value
from .views import View, fills_storage, whole

LEAST_MAPPED_BYTES = 1 << 20
_MAP_NORESERVE = 0x4000  # Python's mmap names it only from 3.13 on
# Sizes and indices, which some of PyTorch reads behind the dispatcher's back, are written at once.
_MOST_EAGER_BYTES = 1 << 10

# Writes its first argument, from tensors that stand for the sources.
Writer = Callable[[torch.Tensor, list[torch.Tensor]], object]


def is_watched(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) in PLAIN or not tensor._python_dispatch  # type: ignore[attr-defined]
    is_dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    return is_plain and tensor.is_cpu and is_dense


class Heap:
    def __init__(self, seed: int, keys: Mapping[int, str], will_fill: bool) -> None:
        self.seed = seed
        self.keys = keys  # the plan's tensors that draws are known to end in
        self.will_fill = will_fill  # whether the tensors' memory is going to be used
        self.draw_sizes: list[int] = []
        self.has_leaked = False  # whether random numbers went where they cannot be followed
        self._memories: WeakKeyDictionary[torch.UntypedStorage, Memory] = WeakKeyDictionary()

    def new_draw(self, size: int) -> int:
        self.draw_sizes.append(size)
        return len(self.draw_sizes) - 1

    # Storages

    def memory(self, tensor: torch.Tensor) -> Memory:
        storage = tensor.untyped_storage()
        memory = self._memories.get(storage)
        if memory is None:
            memory = self._start(tensor, Value(None, frozenset([OUTSIDE])), is_real=True)
            memory.is_shared = not storage.resizable()  # as after torch.from_numpy
        elif memory.byte_count != storage.nbytes():  # through the storage's own resize_
            memory = self._start(tensor, UNSET, is_real=False)
        return memory

    def _start(self, tensor: torch.Tensor, value: Value, is_real: bool) -> Memory:
        storage = tensor.untyped_storage()
        if old := self._memories.get(storage):
            old.give_up_storage()
        memory = self._memories[storage] = Memory(tensor, value, is_real)
        return memory

    def allocate(
        self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, value: Value
    ) -> torch.Tensor:
        size = View(0, tuple(shape), tuple(strides)).reach() * dtype.itemsize + dtype.itemsize
        if self.will_fill or size < LEAST_MAPPED_BYTES or not all(shape):
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
        else:
            # Address space alone. The system would refuse to promise a tensor larger than its RAM.
            pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
            storage = torch.frombuffer(pages, dtype=dtype).untyped_storage()
            tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)
        self._start(tensor, value, is_real=False)
        return tensor

    def share(self, tensor: torch.Tensor) -> None:
        """For a tensor whose memory others can now read and write."""
        if is_watched(tensor):
            self.show(tensor)
            sources = [stroke.value for stroke in self.memory(tensor).picture.strokes]
            value = values.numbers([*sources, Value(None, frozenset([OUTSIDE]))])
            self._start(tensor, value, is_real=True).is_shared = True

    def can_describe(self, tensor: torch.Tensor) -> bool:
        """Whether a description of a write to it would stay true."""
        return is_watched(tensor) and tensor.numel() > 0 and not self.memory(tensor).is_shared

    # Reading

    def read(self, tensor: torch.Tensor) -> list[Stroke]:
        if not is_watched(tensor) or not tensor.numel():
            return [Stroke(whole(tuple(tensor.shape)), Value())]
        strokes = self.memory(tensor).picture.read(tensor)
        box, value = strokes[0]
        is_known = len(strokes) == 1 and not value.init and not value.is_random
        if is_known and not View.of(tensor).reach():
            self.realise(tensor)
            return [Stroke(box, values.constant(tensor[(0,) * tensor.ndim].item()))]
        return strokes

    def origin(self, tensors: Iterable[torch.Tensor]) -> Value:
        """For numbers that are computed from these tensors."""
        return values.numbers(stroke.value for tensor in tensors for stroke in self.read(tensor))

    def realise(self, *tensors: torch.Tensor) -> None:
        for tensor in filter(is_watched, tensors):
            self.memory(tensor).realise()

    def show(self, tensor: torch.Tensor) -> None:
        """For a tensor whose numbers Python is about to read."""
        self.realise(tensor)
        self.has_leaked |= self.origin([tensor]).is_random

    def pending(self) -> list[torch.UntypedStorage]:
        return [storage for storage, memory in self._memories.items() if not memory.is_real]

    def settle(self, storages: Iterable[torch.UntypedStorage]) -> None:
        """Realises storages that may be used after the trace."""
        for storage in storages:
            if self._memories[storage].byte_count == storage.nbytes():
                self._memories[storage].realise()

    # Writing

    def discard(self, tensor: torch.Tensor, sources: Sequence[torch.Tensor]) -> None:
        """Forgets a storage's past, if the tensor is all of it and is about to be overwritten."""
        storage = tensor.untyped_storage()
        is_read = any(is_watched(each) and each.untyped_storage() is storage for each in sources)
        if not is_read and fills_storage(tensor):
            self._start(tensor, UNSET, is_real=False)

    def note(self, tensor: torch.Tensor, strokes: list[Stroke], is_written: bool) -> None:
        """After an operation has really made the tensor, or written it."""
        storage = tensor.untyped_storage()
        memory = self._memories.get(storage)
        if memory is None or memory.byte_count != storage.nbytes():
            old = memory.picture.strokes if memory else []
            value = values.numbers(stroke.value for stroke in (*old, *strokes))
            memory = self._start(tensor, value, is_real=True)
        elif not is_written:
            return  # a view after all
        if tensor.numel():
            memory.picture.write(tensor, strokes)

    def resize(self, tensor: torch.Tensor, run: Callable[[], object]) -> None:
        storage = tensor.untyped_storage()
        self.realise(tensor)
        old = self.memory(tensor)
        run()
        if storage.nbytes() != old.byte_count:
            blank(flat_tensor(storage, tensor.dtype)[old.byte_count // tensor.element_size() :])
            value = values.numbers(stroke.value for stroke in old.picture.strokes)
            self._start(tensor, value if old.byte_count else UNSET, is_real=old.byte_count > 0)

    def write(
        self, out: torch.Tensor, strokes: list[Stroke], sources: list[torch.Tensor], writer: Writer
    ) -> None:
        """Puts a write off, if it can. The writer must refer to no tensor, to keep none alive."""
        self.discard(out, sources)
        memory = self.memory(out)
        memory.picture.write(out, strokes)
        is_small = memory.byte_count <= _MOST_EAGER_BYTES
        is_eager = is_small and not any(stroke.value.draws for stroke in memory.picture.strokes)
        if memory.is_real or is_eager or memory.picture.dtype != out.dtype:
            self.realise(out, *sources)
            writer(out.detach(), sources)
            return

        # A real source may have changed by then. A pending one's later writes come later.
        view = View.of(out)
        places = [
            each.detach().clone() if held.is_real else (held, View.of(each))
            for each, held in ((each, self.memory(each)) for each in sources)
        ]

        def step(flat_of: Callable[[Memory], torch.Tensor]) -> None:
            inputs = [it[1].on(flat_of(it[0])) if isinstance(it, tuple) else it for it in places]
            writer(view.on(flat_of(memory)), inputs)

        memory.put_off(step, [place[0] for place in places if isinstance(place, tuple)])

    def fill(self, tensor: torch.Tensor, init: Init) -> None:
        value, key, seed = Value(init), "table", self.seed
        if value.kind in values.RANDOM_KINDS:
            draw = self.new_draw(tensor.numel())
            value, key = Value(init, frozenset([draw]), draw), self.keys.get(draw, f"draw {draw}")

        def writer(out: torch.Tensor, sources: object) -> None:
            if value.kind == "constant":
                out.fill_(init["value"])
            else:
                drawn = {"name": key, "shape": list(out.shape), "init": values.finished(init)}
                out.copy_(torch.from_numpy(Plan({"tensors": [drawn]}).numpy(key, seed)))

        self.write(tensor, [Stroke(whole(tuple(tensor.shape)), value)], [], writer)
