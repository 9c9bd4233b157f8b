"""`trace` and `build`."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._library import Error, listed
from .._plan import Plan, checked_seed
from ._init import Device, allocate, init_
from ._match import TracedPlan
from ._slots import slots_of
from ._tracing.heap import Heap
from ._tracing.layout import Layout
from ._tracing.recorder import refuse_inside_a_trace
from ._tracing.runs import Module, Run, default_device
from ._tracing.values import OUTSIDE


class TraceWarning(UserWarning):
    """The plan departs from what the constructor does, in a way that the message gives."""


def _warn(message: str) -> None:
    warnings.warn(message, TraceWarning, stacklevel=4)


def _keys(layout: Layout) -> dict[int, str]:
    """The tensors that the plan draws, and whose numbers went into others, by their draws."""
    sources = frozenset[int]().union(*layout.derived.values())
    return {draw: name for draw, name in layout.owners.items() if draw in sources}


def _check_repeatable(first: Layout, second: Layout) -> None:
    before, after = (
        {entry["name"]: entry for entry in (*layout.json["tensors"], *layout.json["unsaved"])}
        for layout in (first, second)
    )
    if unsteady := [name for name in before | after if before.get(name) != after.get(name)]:
        raise Error(
            f"cannot trace {listed(unsteady)}: each run of the constructor gives other numbers, "
            "and so would each rank; seed their generator, or use overrides=",
            "invalid_layout",
        )


def _last_run(
    make: Callable[[], Module], seed: int, overrides: Mapping[str, Any], will_fill: bool
) -> Run[Module]:
    if isinstance(make, torch.nn.Module):
        raise TypeError("expected a function that builds the model, such as lambda: Model(config)")
    refuse_inside_a_trace("build" if will_fill else "trace")
    run = Run(make, Heap(seed, {}, will_fill), overrides)
    # A norm of a weight must be of the weight that the plan gives, whose name is known only now.
    if keys := _keys(run.layout):
        run.drop()
        run = Run(make, Heap(seed, keys, will_fill), overrides)
    if any(OUTSIDE in draws for draws in run.layout.derived.values()):
        run.drop()
        earlier, run = run.layout, Run(make, Heap(seed, keys, will_fill), overrides)
        _check_repeatable(earlier, run.layout)
    if missed := [name for draw, name in _keys(run.layout).items() if draw not in keys]:
        raise Error(
            f"cannot trace {listed(missed)}: other tensors are computed from it, and the "
            "constructor draws it differently each time that it runs",
            "invalid_layout",
        )
    return run


def _plan(layout: Layout, seed: int) -> Plan:
    if layout.copies:
        _warn(
            f"the constructor makes {listed(list(layout.copies), 5)} from the same random numbers "
            "as other weights, as copy.deepcopy does; the plan draws them independently"
        )
    plan = TracedPlan(layout.json | {"seed": str(seed)})
    plan.tables = layout.tables
    return plan


def _warn_of_fixed_numbers(run: Run[Any], seed: int) -> None:
    derived = run.layout.derived
    advice = f"for seed {seed}, and another seed will not change them; trace with the seed you use"
    if fixed := [name for name in derived if derived[name] - {OUTSIDE} or run.has_loose_numbers]:
        _warn(
            f"no initializer describes {listed(fixed, 5)}, so the plan holds the numbers {advice}"
        )
    elif run.has_loose_numbers:
        _warn(f"the constructor uses random numbers in Python, so the plan holds those {advice}")


def trace(
    make: Callable[[], torch.nn.Module],
    seed: int = 0,
    *,
    overrides: Mapping[str, Any] | None = None,
) -> Plan:
    """Reads a plan off a model's own init code, without making its weights.

    Args:
        make: builds the model as usual, and not on the meta device. It may be called three times.
        seed: the plan's default.
        overrides: initializers in place of the model's own, by name or pattern.
    """
    seed = checked_seed(seed)
    run = _last_run(make, seed, overrides or {}, will_fill=False)
    run.drop()
    plan = _plan(run.layout, seed)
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
    seed = checked_seed(seed)
    run = _last_run(make, seed, overrides or {}, will_fill=True)
    model, plan = run.keep(), _plan(run.layout, seed)
    if device is None:
        device = run.device or default_device()
    if torch.device(device).type != "cpu":
        allocate(model, slots_of(model), device)
        for module in model.modules():
            strays = {key: each for key, each in vars(module).items() if torch.is_tensor(each)}
            vars(module).update({key: each.to(device) for key, each in strays.items()})
    if torch.device(device).type != "meta":
        init_(model, plan)
    return model
