"""`trace` and `build`."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from .._library import Error
from .._plan import Plan, checked_seed
from ._collector import collecting_seldom
from ._init import Device, allocate, default_device, init_, refuse_inside_a_trace
from ._match import TracedPlan
from ._slots import Parts, as_model

Module = TypeVar("Module", bound=torch.nn.Module | Parts)
Copies = Literal["equal", "independent"]


class TraceWarning(UserWarning):
    """Never issued: what a plan cannot keep is an error."""


class _Undrawn(TorchFunctionMode):
    """Skips the usual draws of parameters, which are about to be filled."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        is_draw = getattr(func, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_")
        if is_draw and isinstance(kwargs.get("tensor"), torch.nn.Parameter):
            return kwargs["tensor"]  # by this name only torch.nn.init passes it
        return func(*args, **kwargs)


def _run(
    name: str, make: Callable[[], Module], seed: int, overrides: Mapping[str, Any], copies: Copies
) -> tuple[TracedPlan, Any]:
    # Late, since the tracer needs private names of PyTorch, which init_ can do without.
    from ._tracing.attributes import add_attributes
    from ._tracing.guards import guarded
    from ._tracing.runs import last_run
    from ._tracing.writing import Writer

    if isinstance(make, torch.nn.Module):
        raise TypeError("expected a function that builds the model, such as lambda: Model(config)")
    if copies not in ("equal", "independent"):
        raise Error(f'copies: expected "equal" or "independent", got {copies!r}')
    refuse_inside_a_trace(name)
    make = guarded(make)
    run = last_run(make, checked_seed(seed), overrides, copies == "independent", name == "build")
    try:
        plan = Writer(run.layout, has_values=name == "trace").plan()
        if name != "build" or run.is_stand_in:
            add_attributes(plan, run.survey, run.heap)
        return plan, run
    except BaseException:
        run.drop()
        raise


@collecting_seldom()
def trace(
    make: Callable[[], torch.nn.Module | Parts],
    seed: int = 0,
    *,
    overrides: Mapping[str, Any] | None = None,
    copies: Copies = "equal",
) -> Plan:
    """Reads a plan off a model's own init code, without making its weights.

    Args:
        make: builds the model as usual, and not on the meta device. It may be called three times,
            and again when `init_` needs computed tensors for another seed.
        seed: the plan's default.
        overrides: initializers in place of the model's own, by name or pattern.
        copies: "independent" draws apart what the constructor copies.
    """
    chosen, dtype = dict(overrides or {}), torch.get_default_dtype()
    plan, run = _run("trace", make, seed, chosen, copies)
    run.drop()
    has_grad = torch.is_grad_enabled()

    def again(seed: int, has_values: bool) -> TracedPlan:
        now = torch.get_default_dtype()
        torch.set_default_dtype(dtype)
        try:
            with torch.set_grad_enabled(has_grad):
                other, run = _run("trace" if has_values else "init_", make, seed, chosen, copies)
        finally:
            torch.set_default_dtype(now)
        run.drop()
        return other

    plan.trace_again = again if plan.computed else None
    return plan


def _build_partitioned(make: Callable[[], Module], plan: Plan, run: Any) -> Module:
    """ZeRO-3 was kept out of the trace, so the model has to be built again, with it."""
    shows_numbers = run.shows_numbers()
    run.drop()
    if shows_numbers:
        raise Error(
            "under ZeRO-3, build cannot give a constructor the numbers that it reads or keeps "
            "outside its parameters and buffers; use trace and init_"
        )
    with _Undrawn():
        model = make()
    init_(model, plan)
    return model


@collecting_seldom()
def build(
    make: Callable[[], Module],
    seed: int,
    *,
    overrides: Mapping[str, Any] | None = None,
    copies: Copies = "equal",
    device: Device | None = None,
) -> Module:
    """Builds a model with the weights of `init_(model, trace(make), seed)`.

    `device` is by default the one that plain construction would use.
    """
    plan, run = _run("build", make, seed, overrides or {}, copies)
    if run.is_stand_in:
        return _build_partitioned(make, plan, run)
    device = torch.device((run.device or default_device()) if device is None else device)
    made: Module = run.keep(will_move=device.type != "cpu")
    model, attributes = as_model(made), run.survey.attributes
    # The constructor has made these itself.
    plan.tables = {**plan.tables, **{slot.name: slot.tensor for slot in attributes}}
    if device.type != "cpu":
        allocate(model, run.survey.slots, device)
        for _, tensor, _, holder, key in attributes:
            if holder is not None and not tensor.is_meta:
                holder[key] = tensor.to(device)
    if device.type != "meta":
        init_(model, plan)
    return made
