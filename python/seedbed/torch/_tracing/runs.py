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
from .._slots import Parts, as_model
from .._trainers import Survey, built_alone, megatron
from .._trainers.place import Watcher
from .draws import Keys
from .exits import Exits, unwatched
from .heap import Heap
from .initializers import intercepted
from .layout import Layout
from .memories import LEAST_MAPPED_BYTES
from .recorder import Recorder
from .scalars import is_arbitrary
from .values import is_random
from .views import fills_storage
from .wholes import whole_slots

Module = TypeVar("Module", bound=torch.nn.Module | Parts)

# A run borrows the process's random generators, and some of torch.nn.init.
_ONE_AT_A_TIME = threading.Lock()
_OTHER_SEED = 0x9E3779B97F4A7C15


class Run(Generic[Module]):
    """It ends in `keep` or `drop`, which write what the model's caches and callers still hold."""

    def __init__(
        self,
        make: Callable[[], Module],
        heap: Heap,
        overrides: Mapping[str, Any],
        are_independent: bool,
    ) -> None:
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
                    megatron.check_traceable(model)
                    self.model, self.survey = model, Survey(model)
                    slots = whole_slots(model, self.survey, heap, overrides)
                _refuse_unseen_work(heap)
                self.layout = Layout(model, slots, heap, overrides, are_independent)
        except BaseException:
            self._settle_small()  # the traceback holds the weights
            raise
        self.device, self.is_stand_in = recorder.device, watcher.is_stand_in

    def may_differ(self) -> bool:
        """Whether it has numbers that seedbed did not give it, so that only a second run shows if
        every rank would get them."""
        generators = self.heap.generators
        has_drawn = generators.others is not None or generators.has_entropy
        return has_drawn or self.layout.has_foreign or any(map(is_arbitrary, self.heap.scalars))

    def keep(self, will_move: bool) -> Module:
        """The model, whose tensors are still to be filled. A buffer may be from a cache, which
        needs its numbers here too if the model is to go to another device."""
        self.layout.forget()  # and with it the whole tensors that stood for a rank's pieces
        tensors = (slot.tensor for slot in self.survey.slots)
        filled = (each for each in tensors if not will_move or isinstance(each, torch.nn.Parameter))
        planned = {each.untyped_storage() for each in filled if fills_storage(each)}
        self.heap.settle([storage for storage in self.heap.pending() if storage not in planned])
        return self._made

    def shows_numbers(self) -> bool:
        """Whether the model has random numbers, or their results, outside its own tensors."""
        loose = (slot.tensor for slot in self.survey.attributes)
        return self.layout.has_read or is_random(self.heap.origin(loose))

    def drop(self) -> None:
        model = weakref.ref(self.model)
        self.layout.forget()
        del self.model, self._made, self.survey
        for generation in (1, 2):  # a model with hooks may be held by nothing but itself
            if any(storage.nbytes() >= LEAST_MAPPED_BYTES for storage in self.heap.pending()):
                gc.collect(generation)
        if model() is None:
            self.heap.settle(self.heap.pending())
        else:
            self._settle_small()

    def _settle_small(self) -> None:
        self.heap.settle([s for s in self.heap.pending() if s.nbytes() < LEAST_MAPPED_BYTES])


def _refuse_unseen_work(heap: Heap) -> None:
    heap.check_seals()
    if heap.generators.has_drawn_unseen:
        raise Error(
            "another thread drew from PyTorch's generator during the trace, which sees only its "
            "own thread; build the model on one thread"
        )
    if heap.has_lost_a_write:
        raise Error(
            "another thread or compiled code wrote a tensor whose numbers the trace had put off; "
            "build the model on one thread, or call data_ptr() on the tensor before that write"
        )


def _differing(first: Mapping[str, Hashable], second: Mapping[str, Hashable]) -> list[str]:
    return [name for name in {**second, **first} if first.get(name) != second.get(name)]


def last_run(
    make: Callable[[], Module],
    seed: int,
    overrides: Mapping[str, Any],
    are_independent: bool,
    will_fill: bool,
) -> Run[Module]:
    """The first run has another seed, so that a second shows what depends on the numbers."""

    def run_with(seed: int, keys: Mapping[str, Keys] | None) -> Run[Module]:
        return Run(make, Heap(seed, keys, will_fill), overrides, are_independent)

    first = run_with(seed ^ _OTHER_SEED, None)
    others = first.heap.generators.others
    if not (first.layout.has_read or first.may_differ()):
        first.heap.reseed(seed)
        return first
    keys = {label: draws.keys for label, draws in first.heap.draws.items()}
    before = first.layout.summary()
    first.drop()
    run = run_with(seed, keys)
    after = run.layout.summary()
    varying = _differing(before, after)
    if varying and (run.may_differ() or run.heap.generators.has_seeded):
        run.drop()
        run = run_with(seed, keys)
        if unsteady := _differing(after, run.layout.summary()):
            raise Error(
                f"cannot trace {listed(unsteady)}: each run of the constructor gives other "
                "numbers, and so would each rank; seed their generator, or use overrides=",
                "invalid_layout",
            )
    run.layout.bind(varying, run.heap.generators.others not in (None, others))
    return run
