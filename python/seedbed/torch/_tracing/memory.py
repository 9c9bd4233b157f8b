"""One storage's content, and the writes to it that have been put off."""

import math
import weakref
from collections.abc import Callable

import torch

from .strokes import Picture
from .values import Value

# A write. Its argument gives a flat tensor that stands for a memory.
Step = Callable[[Callable[["Memory"], torch.Tensor]], object]


def blank(flat: torch.Tensor) -> torch.Tensor:
    """NaN shows through whatever is computed from memory that nothing wrote."""
    return flat.fill_(math.nan if flat.is_floating_point() or flat.is_complex() else 0)


def flat_tensor(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage)


class _Log:
    """The writes of memories that read one another, in order. They are made together, once."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.successor: _Log | None = None  # that took the steps over
        self.is_done = False


class Memory:
    """It is either real, and holds its numbers, or pending, and none of its writes has been made.

    It may outlive its storage, as a temporary that a pending write reads.
    """

    def __init__(self, tensor: torch.Tensor, value: Value, is_real: bool) -> None:
        storage = tensor.untyped_storage()
        self.picture = Picture(tensor, value)
        self.byte_count = storage.nbytes()
        self.is_shared = False  # with code that reads and writes it unseen, such as NumPy
        self._storage: Callable[[], torch.UntypedStorage | None] = weakref.ref(storage)
        self._first_log = _Log()
        self._first_log.is_done = is_real

    @property
    def _log(self) -> _Log:
        log = self._first_log
        while log.successor:
            log = log.successor
        return log

    @property
    def is_real(self) -> bool:
        return self._log.is_done

    def give_up_storage(self) -> None:
        self._storage = lambda: None

    def put_off(self, step: Step, sources: list["Memory"]) -> None:
        """For a pending memory, and a write that reads these other pending ones."""
        for source in sources:
            short, long = sorted((self._log, source._log), key=lambda log: len(log.steps))
            if short is not long:
                long.steps += short.steps
                short.steps.clear()
                short.successor = long
        self._log.steps.append(step)

    def realise(self) -> None:
        log = self._log
        if log.is_done:
            return
        # Weak, so that a temporary goes with the last step that reads it.
        flats: weakref.WeakKeyDictionary[Memory, torch.Tensor] = weakref.WeakKeyDictionary()

        def flat_of(memory: Memory) -> torch.Tensor:
            if memory not in flats:
                flats[memory] = blank(memory._flat())
            return flats[memory]

        flat_of(self)
        log.steps.reverse()
        while log.steps:
            log.steps.pop()(flat_of)
        log.is_done = True

    def _flat(self) -> torch.Tensor:
        if (storage := self._storage()) is None:
            return torch.empty(
                math.prod(self.picture.frame.shape), dtype=self.picture.dtype, device="cpu"
            )
        return flat_tensor(storage, self.picture.dtype)
