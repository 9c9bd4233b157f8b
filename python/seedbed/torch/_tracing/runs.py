"""One run of a constructor."""

import contextlib
import gc
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import torch

from ..._library import Error
from .._slots import slots_of
from .exits import Exits
from .generators import Generators
from .heap import LEAST_MAPPED_BYTES, Heap
from .initializers import intercepted
from .layout import Layout
from .recorder import Recorder
from .views import fills_storage

Module = TypeVar("Module", bound=torch.nn.Module)

# A run borrows the process's random generators, and some of torch.nn.init.
_ONE_AT_A_TIME = threading.Lock()


def default_device() -> torch.device:
    """In PyTorch 2.8, get_default_device fails after set_default_device(None)."""
    return torch.empty(0).device


class Run(Generic[Module]):
    """It ends in `keep` or `drop`, which write what the model's caches and callers still hold."""

    def __init__(
        self, make: Callable[[], Module], heap: Heap, overrides: Mapping[str, Any]
    ) -> None:
        self._heap = heap
        generators = Generators(heap.seed)
        recorder = Recorder(heap, generators)
        is_elsewhere = default_device().type != "cpu"
        try:
            with _ONE_AT_A_TIME, torch.device("cpu") if is_elsewhere else contextlib.nullcontext():
                with generators.borrowed(), intercepted(), Exits(heap), recorder:
                    self._model = make()
                if not isinstance(self._model, torch.nn.Module):
                    kind = type(self._model)
                    raise TypeError(f"expected the function to give a module, got {kind}")
                if generators.has_drawn_unseen:
                    raise Error(
                        "another thread drew from PyTorch's generator during the trace, which "
                        "sees only its own thread; build the model on one thread"
                    )
                self.layout = Layout(slots_of(self._model), heap, overrides)
        except BaseException:
            self._settle_small()  # the traceback holds the weights
            raise
        self.device = recorder.device
        self.has_loose_numbers = generators.has_drawn_outside or heap.has_leaked

    def keep(self) -> Module:
        """The model, whose parameters are still to be filled."""
        parameters = filter(fills_storage, self._model.parameters())
        planned = {parameter.untyped_storage() for parameter in parameters}
        self._heap.settle(storage for storage in self._heap.pending() if storage not in planned)
        return self._model

    def drop(self) -> None:
        model = weakref.ref(self._model)
        del self._model
        if any(storage.nbytes() >= LEAST_MAPPED_BYTES for storage in self._heap.pending()):
            gc.collect()  # a model with hooks may be held by nothing but itself
        if model() is None:
            self._heap.settle(self._heap.pending())
        else:
            self._settle_small()

    def _settle_small(self) -> None:
        self._heap.settle(s for s in self._heap.pending() if s.nbytes() < LEAST_MAPPED_BYTES)
