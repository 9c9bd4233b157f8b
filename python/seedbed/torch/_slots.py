"""A model's tensors, under the names that a plan knows them by."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch

from .._library import Error, listed

Model = torch.nn.Module | Mapping[str, torch.Tensor]
Parts = Sequence[torch.nn.Module]
Names = Mapping[str, str] | Callable[[str], str]
Patterns = str | Iterable[str]

_WRAPPED = frozenset(("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"))
_WRAPPED_PREFIX = re.compile(rf"\b(?:{'|'.join(_WRAPPED)})\.")
_WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
_PYTORCHS = frozenset((*vars(torch.nn.Module()), "_flat_weights"))  # attributes that it keeps right
_SCALARS = frozenset((int, float, bool, str, type(None)))


class Slot(NamedTuple):
    """A place where a model keeps a tensor."""

    name: str
    tensor: torch.Tensor
    is_saved: bool
    holder: Any  # the module's table or list, in which `key` has the tensor, if that can be set
    key: Any


class Stages(torch.nn.ModuleList):
    """A rank's parts of one model, whose places in the list are no part of their names."""


def as_model(model: Model | Parts) -> Model:
    is_parts = isinstance(model, list | tuple) and all(
        isinstance(m, torch.nn.Module) for m in model
    )
    return Stages(model) if is_parts and model else model  # type: ignore[arg-type, return-value]


def is_wrapper(module: torch.nn.Module) -> bool:
    """Whether it only holds the model, as `module`."""
    is_trainers = type(module).__module__.startswith(("megatron.", "deepspeed."))
    return isinstance(module, _WRAPPERS) or (is_trainers and "module" in module._modules)


def _is_recomputed(module: torch.nn.Module, key: str) -> bool:
    """Before each forward pass, as by pruning and by the older weight norm."""
    hooks = module._forward_pre_hooks.values()
    return any(key in (getattr(h, "name", None), getattr(h, "_tensor_name", None)) for h in hooks)


def _tensors_in(holder: Any, key: Any, name: str, depth: int = 3) -> Iterator[Slot]:
    value = holder[key]
    if isinstance(value, torch.Tensor):
        yield Slot(name, value, False, None if isinstance(holder, tuple) else holder, key)
    elif depth and type(value) in (list, tuple, dict):
        for index, each in value.items() if isinstance(value, dict) else enumerate(value):
            if type(each) not in _SCALARS:
                yield from _tensors_in(value, index, f"{name}.{index}", depth - 1)


def _gather_attributes(found: list[Slot], module: torch.nn.Module, prefix: str) -> None:
    for key, value in (own := vars(module)).items():
        if not (key in _PYTORCHS or type(value) in _SCALARS):
            slots = list(_tensors_in(own, key, prefix + key))
            found += slots if slots and not _is_recomputed(module, key) else ()


def _gather(
    slots: list[Slot], attributes: list[Slot] | None, module: torch.nn.Module, prefix: str
) -> None:
    """Twice as fast as named_parameters, and it lists a tied tensor under each of its names."""
    unsaved = module._non_persistent_buffers_set
    for holder in (module._parameters, module._buffers):
        for key, tensor in holder.items():
            if tensor is not None:
                fields = (prefix + key, tensor, key not in unsaved, holder, key)
                slots.append(tuple.__new__(Slot, fields))  # Slot() would add a call in Python
    if attributes is not None:
        _gather_attributes(attributes, module, prefix)
    for key, child in module._modules.items():
        if child is not None:
            is_wrapped = key in _WRAPPED or (key == "module" and is_wrapper(module))
            _gather(slots, attributes, child, prefix if is_wrapped else f"{prefix}{key}.")


def slots_of(model: Model, attributes: list[Slot] | None = None) -> list[Slot]:
    """Adds the tensors in plain attributes, and in their lists and dicts, to `attributes`."""
    slots: list[Slot] = []
    if isinstance(model, torch.nn.Module):
        for part in model if isinstance(model, Stages) else [model]:
            _gather(slots, attributes, part, "")
    elif isinstance(model, Mapping):
        for key, tensor in model.items():
            if isinstance(tensor, torch.Tensor):
                name = _WRAPPED_PREFIX.sub("", key) if "_mod" in key else key  # as they all have
                slots.append(tuple.__new__(Slot, (name, tensor, True, None, key)))
            elif not key.endswith("_extra_state"):
                raise TypeError(f"{key!r}: expected a tensor, got {type(tensor)}")
    else:
        raise TypeError(f"expected a torch.nn.Module or a dict of tensors, got {type(model)}")
    return slots


def _prefixes(name: str) -> list[str]:
    """The name, and each module that holds it, down to the model's own empty name."""
    words = name.split(".")
    return [".".join(words[:count]) for count in range(len(words), -1, -1)]


def _under(names: Sequence[str]) -> dict[str, list[str]]:
    """The names of the tensors at or below each tensor and module."""
    under: dict[str, list[str]] = {}
    for name in names:
        for prefix in _prefixes(name):
            under.setdefault(prefix, []).append(name)
    return under


def unwrapped(name: str, known: Container[str]) -> str:
    """A name that may come from a wrapped model's state dict, as `slots_of` has it."""
    name = _WRAPPED_PREFIX.sub("", f"{name.strip('.')}.").rstrip(".")
    bare = name.removeprefix("module.")
    return bare if name not in known and bare in known else name


def renamed(own_names: Sequence[str], names: Names) -> list[str]:
    if callable(names):
        return [names(name) for name in own_names]
    known = _under(own_names)
    changes = {unwrapped(old, known): new.strip(".") for old, new in names.items()}
    if unknown := [old for old in changes if old not in known]:
        raise Error(f"names: the model has no tensor or module {listed(unknown)}")
    result = []
    for name in own_names:
        old = next((prefix for prefix in _prefixes(name) if prefix in changes), None)
        if old is not None:
            name = f"{changes[old]}.{name[len(old) :].lstrip('.')}".strip(".")
        result.append(name)
    return result


def matching(patterns: Patterns, names: Sequence[str], argument: str) -> set[str]:
    """The names that the patterns select. Each is a tensor's name, a module's, or has wildcards."""
    patterns = [patterns] if isinstance(patterns, str) else list(patterns)
    under = _under(names) if patterns else {}
    selected: set[str] = set()
    for pattern in patterns:
        bare = unwrapped(pattern, under)
        found = under.get(bare) or [name for name in names if fnmatchcase(name, bare)]
        if not found:
            raise Error(f"{argument}: {pattern!r} matches none of the model's tensors")
        selected.update(found)
    return selected


class Complaints:
    """Gathers all that is wrong, so that one run shows it."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}

    def add(self, name: str, reason: str) -> None:
        self._names.setdefault(reason, []).append(name)

    def check(self, action: str, code: str = "invalid_argument", most: int = 20) -> None:
        lines = [f"{listed(names)}: {reason}" for reason, names in self._names.items()]
        if len(lines) > most:
            lines[most:] = [f"and {len(lines) - most} more"]
        if lines:
            raise Error(f"cannot {action} " + ";\n".join(lines), code)
