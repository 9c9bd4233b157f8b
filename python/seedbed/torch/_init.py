"""`init_` and `verify`."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

import torch

from .._library import Error, listed
from .._plan import Plan, as_plan
from .._source import Source
from . import _attributes
from ._base import Checkpoint, open_base
from ._collector import collecting_seldom
from ._fill import copy, fill, rehearse, same_bits
from ._match import Match, differing, match
from ._slots import Complaints, Model, Names, Parts, Patterns, Slot, as_model, slots_of
from ._ties import is_same
from ._trainers import Survey, forget_derived
from ._trainers.boxes import Boxes
from ._trainers.dtensor import is_distributed

Device = torch.device | str | int

_thread = threading.local()

_MASTER = "its optimizer holds a master copy"
_EARLIER = "before the optimizer is made, or deepspeed.initialize is called"


class Selection(NamedTuple):
    """The names of the model's tensors that a call covered, and of those that it left alone."""

    filled: list[str]
    kept: list[str]


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Around a constructor that is being traced."""
    _thread.is_tracing = True
    try:
        yield
    finally:
        _thread.is_tracing = False


def refuse_inside_a_trace(name: str) -> None:
    """For what writes through pointers, which no recorder sees."""
    if getattr(_thread, "is_tracing", False):
        raise Error(f"{name} cannot be called by a constructor that is being traced")


def default_device() -> torch.device:
    """In PyTorch 2.8, get_default_device fails after set_default_device(None)."""
    return torch.empty(0).device


def _selection(found: Match) -> Selection:
    return Selection([slot.name for slot in found.slots], found.kept)


def _reshard(model: Model) -> None:
    """After a forward pass, FSDP may show gathered copies in place of the parameters."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    if fsdp and torch.distributed.is_initialized() and isinstance(model, torch.nn.Module):
        for module in model.modules():
            if isinstance(module, fsdp.FSDPModule):
                module.reshard()


def _refuse_master_copies(found: Match) -> None:
    complaints = Complaints()
    for slot in found.slots:
        if found.survey.masters(slot.tensor):
            complaints.add(
                slot.name, f"{_MASTER}, which a step would restore; call init_ {_EARLIER}"
            )
    complaints.check("fill")


def _home(model: Model) -> Device:
    """Where a model's meta tensors belong: with its mesh, or with its other tensors."""
    tensors = [slot.tensor for slot in slots_of(model)]
    for tensor in tensors:
        if is_distributed(tensor):
            return str(tensor.device_mesh.device_type)  # type: ignore[attr-defined]
    devices = [*(tensor.device for tensor in tensors), default_device()]
    return next((device for device in devices if device.type != "meta"), "cpu")


def _moved(old: torch.Tensor, device: Device) -> torch.Tensor:
    """An empty tensor, and if it can be the same object, which an optimizer may already hold."""
    new = torch.empty_like(old, device=device)
    if hasattr(old, "__tensor_flatten__"):
        return new  # _apply swaps these parameters itself
    # Not torch.utils.swap_tensors, which refuses a tensor that has a view or a weak reference.
    torch._C._swap_tensor_impl(old, new.requires_grad_(old.requires_grad))
    for hooks in ("_backward_hooks", "_post_accumulate_grad_hooks"):
        setattr(old, hooks, getattr(old, hooks))  # which tells autograd of them again
    return old


@torch.inference_mode(False)  # or the tensors could never be trained
@torch.no_grad()
def allocate(model: Model, slots: list[Slot], device: Device) -> None:
    """`to_empty` for some of a model's tensors, which keeps their ties and attributes."""
    if not isinstance(model, torch.nn.Module):
        raise Error(f"{listed([slot.name for slot in slots])}: a dict cannot hold meta tensors")
    everything = slots_of(model)
    attributes = [dict(vars(slot.tensor)) for slot in everything]
    wanted = {id(slot.tensor) for slot in slots}
    # Through _apply, which FSDP and the recurrent layers override to follow their tensors.
    model._apply(  # type: ignore[no-untyped-call]
        lambda old: _moved(old, device) if id(old) in wanted else old
    )
    replacements: dict[int, torch.Tensor] = {}
    for slot, own in zip(everything, attributes, strict=True):
        assert slot.holder is not None
        new = slot.holder[slot.key] = replacements.setdefault(
            id(slot.tensor), slot.holder[slot.key]
        )
        vars(new).update(own)


@collecting_seldom()
@torch.no_grad()
def init_(
    model: Model | Parts,
    plan: Plan | Source,
    seed: int | None = None,
    *,
    names: Names | None = None,
    only: Patterns | None = None,
    skip: Patterns = (),
    boxes: Boxes | None = None,
    base: Checkpoint | None = None,
    redraw: Patterns = (),
    grow: Patterns = (),
    device: Device | None = None,
) -> Selection:
    """Fills a model's parameters and buffers in place, each in its own dtype.

    Each rank makes only its own shards, and no rank waits for another. If a tensor has no
    counterpart in the plan, the error names it and nothing is changed.

    Args:
        model: a module, a list of a rank's stages, or a dict of tensors. It may hold only some of
            the plan's tensors.
        seed: by default the plan's.
        names: from the model's names to the plan's: a function, or a dict of tensors' or modules'
            names, such as `{"layers.0": "layers.12"}`.
        only: fill just these: names of tensors or modules, or patterns with `*`.
        skip: leave these alone.
        boxes: for a trainer that seedbed does not know, the slice of the plan's tensor that each of
            this rank's holds, such as `":,0:512"`, or a list of slices: a dict or a function of the
            model's names.
        base: a checkpoint whose tensors are kept: a safetensors file, index or folder, of which
            each rank reads only its own pieces, or a dict. Its names are compared with the plan's.
        redraw: draw these even so: the plan's names, or shell patterns. While the base has unused
            tensors, all that is drawn must be named here.
        grow: these may be larger than the base's, whose values stay in their first corner. Any but
            a vocabulary needs `:append` after its name.
        device: for tensors on the meta device. By default, that of the mesh or the other tensors.
    """
    refuse_inside_a_trace("init_")
    model, plan = as_model(model), as_plan(plan)
    seed, opened = plan._seed(seed), open_base(base, redraw, grow)
    only, skip = _reusable(only), _reusable(skip) or ()
    _reshard(model)
    found = match(Survey(model, boxes), plan, seed, names, only, skip, opened)
    on_meta: list[Slot] = []
    if len(found.ordinary) < len(found.slots):
        _refuse_master_copies(found)
        on_meta = [slot for slot in found.slots if slot.tensor.is_meta]
    if on_meta or opened:
        rehearse(found.plan, found.targets, seed)
    if on_meta:
        allocate(model, on_meta, _home(model) if device is None else device)
        found = match(Survey(model, boxes), plan, seed, names, only, skip, opened)
    fill(found.plan, found.targets, seed, found.shards)
    if found.blanks:
        _attributes.place(found.blanks, _home(model) if device is None else device)
    for _, table, out in found.tables:
        if not is_same(out, table):
            copy(out, table)
    # Autograd must know that what it saved for a backward pass has changed. A DTensor and its local
    # tensor count apart.
    written = [slot.tensor for slot in found.slots] + [out for _, box, out in found.targets if box]
    torch.autograd.graph.increment_version(written)
    for slot in found.slots if found.places else ():
        forget_derived(slot.tensor)
    for first, other in found.broken_ties:
        assert other.holder is not None
        other.holder[other.key] = first.tensor
    return _selection(found)


def _reusable(patterns: Patterns | None) -> Patterns | None:
    return patterns if patterns is None or isinstance(patterns, str) else list(patterns)


@collecting_seldom()
@torch.no_grad()
def verify(
    model: Model | Parts,
    plan: Plan | Source,
    seed: int | None = None,
    *,
    names: Names | None = None,
    only: Patterns | None = None,
    skip: Patterns = (),
    boxes: Boxes | None = None,
    base: Checkpoint | None = None,
    redraw: Patterns = (),
    grow: Patterns = (),
) -> Selection:
    """Checks that this rank holds exactly the bits that `init_` gives with these arguments.

    Raises:
        Error: with the code "mismatch", naming the tensors that differ.
    """
    model, plan = as_model(model), as_plan(plan)
    _reshard(model)
    only, skip = _reusable(only), _reusable(skip) or ()
    opened = open_base(base, redraw, grow)
    found = match(Survey(model, boxes), plan, plan._seed(seed), names, only, skip, opened)
    complaints = Complaints()
    for slot in found.slots + [slot for slot, _ in found.blanks]:
        if slot.tensor.is_meta:
            complaints.add(slot.name, "on the meta device, which holds no values")
        for held, master in found.survey.masters(slot.tensor) or ():
            if master is None:
                complaints.add(slot.name, f"{_MASTER} that cannot be checked; verify {_EARLIER}")
            elif not same_bits(held, master):
                complaints.add(slot.name, f"{_MASTER} with other values, which a step will restore")
    complaints.check("verify", "mismatch")

    if different := differing(found):
        raise Error(f"not the weights of seed {found.seed}: {listed(different)}", "mismatch")
    return _selection(found)
