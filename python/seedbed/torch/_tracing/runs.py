"""Running a constructor, as often as its plan needs."""

import contextlib
import gc
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, TypeVar

import torch

from ..._library import Error, listed
from .._init import default_device, tracing
from .._slots import Parts, as_model, slots_of
from .._trainers import built_alone
from .._trainers.place import Watcher
from .calls import tensors_in
from .exits import Exits, unwatched
from .heap import LEAST_MAPPED_BYTES, Heap
from .initializers import intercepted
from .layout import Layout
from .recorder import Recorder
from .values import is_random
from .views import fills_storage
from .wholes import whole_slots

Module = TypeVar("Module", bound=torch.nn.Module | Parts)

# A run borrows the process's random generators, and some of torch.nn.init.
_ONE_AT_A_TIME = threading.Lock()
_OTHER_SEED = 0x9E3779B97F4A7C15


class Run(Generic[Module]):
    """It ends in `keep` or `drop`, which write what the model's caches and callers still hold."""

    def __init__(self, make: Callable[[], Module], heap: Heap, options: tuple[Any, ...]) -> None:
        self.heap, recorder = heap, Recorder(heap)
        watcher = Watcher(unwatched()(heap.read))
        is_elsewhere = default_device().type != "cpu"
        try:
            with _ONE_AT_A_TIME, torch.device("cpu") if is_elsewhere else contextlib.nullcontext():
                with heap.generators.borrowed():
                    with built_alone(watcher), tracing(), intercepted(), Exits(recorder), recorder:
                        self._made = make()
                    if not isinstance(model := as_model(self._made), torch.nn.Module):
                        raise TypeError(
                            f"expected the function to give a module, got {type(model)}"
                        )
                    self.model = model
                    slots = whole_slots(model, heap, options[0])
                if heap.generators.has_drawn_unseen:
                    raise Error(
                        "another thread drew from PyTorch's generator during the trace, which "
                        "sees only its own thread; build the model on one thread"
                    )
                self.layout = Layout(model, slots, heap, *options)
        except BaseException:
            self._settle_small()  # the traceback holds the weights
            raise
        self.device, self.is_stand_in = recorder.device, watcher.is_stand_in

    def keep(self) -> Module:
        """The model, whose parameters are still to be filled."""
        self.layout.forget()  # and with it the whole tensors that stood for a rank's pieces
        tensors = (slot.tensor for slot in slots_of(self.model))
        parameters = (tensor for tensor in tensors if isinstance(tensor, torch.nn.Parameter))
        planned = {each.untyped_storage() for each in parameters if fills_storage(each)}
        self.heap.settle([storage for storage in self.heap.pending() if storage not in planned])
        return self._made

    def shows_numbers(self) -> bool:
        """Whether the model has random numbers, or their results, outside its own tensors."""
        attributes = (each for module in self.model.modules() for each in vars(module).values())
        return self.layout.has_read or is_random(self.heap.origin(tensors_in(attributes)))

    def drop(self) -> None:
        model = weakref.ref(self.model)
        self.layout.forget()
        del self.model, self._made
        if any(storage.nbytes() >= LEAST_MAPPED_BYTES for storage in self.heap.pending()):
            gc.collect()  # a model with hooks may be held by nothing but itself
        if model() is None:
            self.heap.settle(self.heap.pending())
        else:
            self._settle_small()

    def _settle_small(self) -> None:
        self.heap.settle([s for s in self.heap.pending() if s.nbytes() < LEAST_MAPPED_BYTES])


def _differing(first: Mapping[str, Hashable], second: Mapping[str, Hashable]) -> list[str]:
    return [name for name in {**second, **first} if first.get(name) != second.get(name)]


def last_run(
    make: Callable[[], Module], seed: int, options: tuple[Any, ...], will_fill: bool
) -> Run[Module]:
    """The first run has another seed, so that a second shows what depends on the numbers."""
    first = Run(make, Heap(seed ^ _OTHER_SEED, None, will_fill), options)
    others = first.heap.generators.others
    if not (first.layout.has_read or first.layout.has_foreign or others):
        first.heap.reseed(seed)
        return first
    keys = {label: draws.keys for label, draws in first.heap.draws.items()}
    before = first.layout.summary()
    first.drop()
    run = Run(make, Heap(seed, keys, will_fill), options)
    after = run.layout.summary()
    varying = _differing(before, after)
    if varying and run.layout.has_foreign:
        run.drop()
        run = Run(make, Heap(seed, keys, will_fill), options)
        if unsteady := _differing(after, run.layout.summary()):
            raise Error(
                f"cannot trace {listed(unsteady)}: each run of the constructor gives other "
                "numbers, and so would each rank; seed their generator, or use overrides=",
                "invalid_layout",
            )
    run.layout.bind(varying, run.heap.generators.others not in (None, others))
    return run
