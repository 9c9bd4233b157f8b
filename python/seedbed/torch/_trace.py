"""`trace` and `build`."""

import contextlib
import pickle
import random
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from .._library import Error
from .._plan import Plan, checked_seed
from ._init import Device, allocate, init_
from ._match import TracedPlan
from ._slots import listed, slots_of
from ._tracing.initializers import intercepted
from ._tracing.layout import Layout
from ._tracing.recorder import Exits, Recorder, is_watched
from ._tracing.values import OUTSIDE

Module = TypeVar("Module", bound=torch.nn.Module)

# A trace borrows the process's random generators, and some of torch.nn.init.
_ONE_AT_A_TIME = threading.RLock()


class TraceWarning(UserWarning):
    """The plan departs from what the constructor does, in a way that the message gives."""


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[Callable[[], bool]]:
    """Gives every rank the same numbers from the global generators, and then puts those back.
    Yields a function that says whether Python's or NumPy's has been used."""

    def states() -> tuple[Any, Any]:
        return random.getstate(), np.random.get_state()

    before = states()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(divmod(seed, 2**32))
        fresh = pickle.dumps(states())
        try:
            yield lambda: pickle.dumps(states()) != fresh
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])


class _Run(Generic[Module]):
    """One run of a constructor."""

    def __init__(
        self, make: Callable[[], Module], recorder: Recorder, overrides: Mapping[str, Any]
    ) -> None:
        is_elsewhere = torch.get_default_device().type != "cpu"
        with _ONE_AT_A_TIME, torch.device("cpu") if is_elsewhere else contextlib.nullcontext():
            with _seeded(recorder.seed) as has_drawn, intercepted(), Exits(recorder), recorder:
                self.model = make()
                self.has_drawn_outside = has_drawn()
            if not isinstance(self.model, torch.nn.Module):
                raise TypeError(f"expected the function to give a module, got {type(self.model)}")
            slots = slots_of(self.model)
            self.layout = Layout(slots, recorder, overrides)
            self.device = recorder.device
            # Tensors in plain attributes and in libraries' caches are no plan's to fill.
            tensors = (slot.tensor for slot in slots if is_watched(slot.tensor))
            planned = {tensor.untyped_storage() for tensor in tensors}
            for storage, memory in list(recorder.memories.items()):
                if storage not in planned:
                    memory.realise(storage)


def _check_repeatable(first: Layout, second: Layout) -> None:
    def outside(layout: Layout) -> dict[str, Any]:
        entries = (*layout.json["tensors"], *layout.json["unsaved"])
        return {e["name"]: e for e in entries if layout.derived.get(e["name"]) == {OUTSIDE}}

    again = outside(second)
    if unsteady := [name for name, entry in outside(first).items() if entry != again.get(name)]:
        raise Error(
            f"cannot trace {listed(unsteady)}: each run of the constructor gives other numbers, "
            "and so would each rank; seed their generator, or use overrides=",
            "invalid_layout",
        )


def _warn_of_fixed_numbers(run: _Run[Any], seed: int) -> None:
    derived = run.layout.derived
    if fixed := [name for name in derived if derived[name] - {OUTSIDE} or run.has_drawn_outside]:
        message = (
            f"no initializer describes {listed(fixed, 5)}, so the plan holds their numbers for "
            f"seed {seed}, and another seed will not change them; trace with the seed that you use"
        )
        warnings.warn(message, TraceWarning, stacklevel=3)


def _traced(
    make: Callable[[], Module], seed: int, overrides: Mapping[str, Any] | None, will_fill: bool
) -> tuple[_Run[Module], Plan]:
    if isinstance(make, torch.nn.Module):
        raise TypeError("expected a function that builds the model, such as lambda: Model(config)")
    seed = checked_seed(seed)
    run = _Run(make, Recorder(seed, {}, will_fill), overrides or {})
    # A norm of a weight must be of the weight that the plan gives, whose name is known only now.
    first = run.layout
    sources = frozenset().union(*first.derived.values())
    keys = {draw: first.owners[draw] for draw in sources if draw in first.owners}
    if keys or OUTSIDE in sources:
        del run
        run = _Run(make, Recorder(seed, keys, will_fill), overrides or {})
        _check_repeatable(first, run.layout)
    if first.copies:
        message = (
            f"the constructor makes {listed(first.copies, 5)} from the same random numbers as "
            "other weights, as copy.deepcopy does; the plan draws them independently"
        )
        warnings.warn(message, TraceWarning, stacklevel=3)
    plan = TracedPlan(run.layout.json | {"seed": str(seed)})
    plan.tables = run.layout.tables
    return run, plan


def trace(
    make: Callable[[], torch.nn.Module],
    seed: int = 0,
    *,
    overrides: Mapping[str, Any] | None = None,
) -> Plan:
    """Reads a plan off a model's own init code, without making its weights.

    Args:
        make: builds the model as usual, and not on the meta device. It may be called twice.
        seed: the plan's default.
        overrides: initializers in place of the model's own, by name or pattern.
    """
    run, plan = _traced(make, seed, overrides, will_fill=False)
    _warn_of_fixed_numbers(run, seed)
    return plan


def build(
    make: Callable[[], Module],
    seed: int = 0,
    *,
    overrides: Mapping[str, Any] | None = None,
    device: Device | None = None,
) -> Module:
    """Builds a model with the weights of `init_(model, trace(make, seed))`.

    `device` is by default the one that plain construction would use.
    """
    run, plan = _traced(make, seed, overrides, will_fill=True)
    model = run.model
    if device is None:
        device = run.device or torch.get_default_device()
    if torch.device(device).type != "cpu":
        allocate(model, slots_of(model), device)
        for module in model.modules():
            strays = {key: each for key, each in vars(module).items() if torch.is_tensor(each)}
            vars(module).update({key: each.to(device) for key, each in strays.items()})
    if torch.device(device).type != "meta":
        init_(model, plan)
    return model
