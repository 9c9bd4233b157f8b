"""All the storages that a constructor has touched, and reading them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch

from .._fill import PLAIN
from . import values
from .draws import generate
from .pages import Pages
from .regions import Form, Memory, Region
from .seals import mark_unwritten, seal_of
from .values import FOREIGN, UNSET, Drawn, Given, Origin, Value, kind
from .views import View, extents, slices, whole

LEAST_MAPPED_BYTES = 1 << 20
_CPU = torch.device("cpu")


def is_watched(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) in PLAIN or not tensor._python_dispatch  # type: ignore[attr-defined]
    is_dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    return is_plain and tensor.is_cpu and is_dense


def flat(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage)


def render(out: torch.Tensor, regions: Iterable[Region]) -> None:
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


class Memories:
    def __init__(self, will_fill: bool) -> None:
        self.will_fill = will_fill  # whether the tensors' memory is going to be used
        self.memories: WeakKeyDictionary[torch.UntypedStorage, Memory] = WeakKeyDictionary()
        self._pages = Pages()
        self.leaked: set[Origin] = set()  # numbers that went where they cannot be followed
        self.decisive: set[Origin] = set()  # those that went as booleans or integers
        self.scalars: set[float] = set()  # that the constructor gave to PyTorch
        self.has_lost_a_write = False  # that unseen code made to numbers that were not there yet

    def memory(self, tensor: torch.Tensor) -> Memory:
        storage = tensor.untyped_storage()
        memory = self.memories.get(storage)
        if memory is None:
            memory = self._start(tensor, FOREIGN, is_real=True)
            memory.is_shared = not storage.resizable()  # as after torch.from_numpy
        elif memory.byte_count != storage.nbytes():  # through the storage's own resize_
            memory = self._start(tensor, UNSET, is_real=False)
        self._check_seal(storage, memory)
        memory.is_fresh = False
        return memory

    def _seal(self, storage: torch.UntypedStorage, memory: Memory) -> None:
        """Mere numbers need no seal, since they are read from the memory."""
        if not memory.is_real:
            memory.seal = mark_unwritten(storage)
        elif any(kind(value) != "numbers" for _, value in memory.regions):
            memory.seal = seal_of(storage, memory.is_exposed)
        else:
            memory.seal = None

    def _check_seal(self, storage: torch.UntypedStorage, memory: Memory) -> None:
        if memory.seal is None or memory.seal == seal_of(storage, isinstance(memory.seal, int)):
            return
        old = [value for _, value in memory.regions]
        self.has_lost_a_write |= not memory.is_real and any(kind(v) != "unset" for v in old)
        memory.regions = [Region(whole(memory.frame.shape), values.numbers([*old, FOREIGN]))]
        memory.is_real, memory.is_fresh, memory.seal = True, False, None

    def check_seals(self) -> None:
        """When the constructor has returned."""
        for storage, memory in list(self.memories.items()):
            if memory.byte_count == storage.nbytes():
                self._check_seal(storage, memory)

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
        old = self.memories.get(storage := tensor.untyped_storage())
        memory = self.memories[storage] = Memory(form, regions, is_real)
        memory.is_exposed = bool(old and old.is_exposed)
        self._seal(storage, memory)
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
        storage = torch.frombuffer(self._pages.take(size), dtype=dtype).untyped_storage()
        return torch.empty(0, dtype=dtype, device=_CPU).set_(storage, 0, shape, strides)

    def can_describe(self, tensor: torch.Tensor) -> bool:
        """Whether a description of a write to it would stay true."""
        is_plain = is_watched(tensor) and tensor.numel() > 0 and not tensor.is_conj()
        return is_plain and not self.memory(tensor).is_shared

    def read(self, tensor: torch.Tensor) -> list[Region]:
        if not is_watched(tensor) or not tensor.numel():
            return [Region(whole(tensor.shape), Given())]
        regions = self.memory(tensor).read(tensor)
        box, value = regions[0]
        is_known = len(regions) == 1 and kind(value) == "numbers" and not values.is_random(value)
        if is_known and not View.of(tensor).reach():
            self.realise(tensor)
            self.note_scalars([number := tensor[(0,) * tensor.ndim].item()])
            return [Region(box, values.constant(number))]
        return regions

    def note_scalars(self, arguments: Iterable[Any]) -> None:
        self.scalars.update(each for each in arguments if isinstance(each, (int, float)))

    def origin(self, tensors: Iterable[torch.Tensor]) -> Given:
        """For numbers that are computed from these tensors."""
        return values.numbers(region.value for tensor in tensors for region in self.read(tensor))

    def realise(self, *tensors: torch.Tensor) -> None:
        self.settle(t.untyped_storage() for t in tensors if is_watched(t) and self.memory(t))

    def settle(self, storages: Iterable[torch.UntypedStorage]) -> None:
        for storage in storages:
            memory = self.memories[storage]
            if memory.is_real:
                continue
            if 0 < memory.byte_count == storage.nbytes():
                _, shape, stride, _ = memory.frame
                render(flat(storage, memory.dtype).as_strided(shape, stride), memory.regions)
            memory.is_real = True
            self._seal(storage, memory)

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

    def expose(self, tensor: torch.Tensor) -> None:
        """For a tensor whose address Python has. Most code only compares that, so its description
        stands for as long as its bytes do."""
        if is_watched(tensor) and not (memory := self.memory(tensor)).is_exposed:
            memory.is_exposed = True
            if memory.is_real:
                self._seal(tensor.untyped_storage(), memory)
            self.realise(tensor)
