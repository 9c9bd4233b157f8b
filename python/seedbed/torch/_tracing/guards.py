"""Constructors that would be traced without complaint, and give the wrong model."""

import gc
import weakref
from collections.abc import Callable, Container
from typing import TypeVar

import torch
from torch.nn.modules import module as hooks

from ..._library import Error
from .._fill import PLAIN, has_memory
from .exits import unwatched
from .late_init import LateInit
from .recorder import current_heap

Made = TypeVar("Made")


def _sample(module: torch.nn.Module, known: Container[torch.UntypedStorage] = ()) -> list[str]:
    """The first numbers of its own parameters, since no version counts a write through `.data`."""
    with unwatched():
        return [
            repr(p.detach().flatten()[:64].tolist())
            for p in module.parameters(recurse=False)
            if type(p) in PLAIN and p.layout is torch.strided and not p.is_meta
            if has_memory(p) and p.untyped_storage() not in known
        ]


def _is_empty(module: torch.nn.Module) -> bool:
    return not module._modules and all(p is None for p in module._parameters.values())


def guarded(make: Callable[[], Made]) -> Callable[[], Made]:
    """The same constructor, for the runs of one trace."""
    changed = weakref.WeakSet[torch.nn.Module]()  # by the last run, which did not build them

    def run() -> Made:
        if changed:
            gc.collect()  # copies went with the run that made them
        if changed:
            raise Error(
                "the constructor changes the weights of a module that was made outside it, as "
                "PiSSA does, so it cannot be called again; load or copy that module inside it",
                "invalid_layout",
            )
        built = weakref.WeakSet[torch.nn.Module]()
        adopted = weakref.WeakKeyDictionary[torch.nn.Module, list[str]]()

        def note(module: torch.nn.Module, name: str, part: object) -> None:
            """A module shows itself with its first parameter or child."""
            if _is_empty(module):
                built.add(module)
                late_init.add(module)
            if isinstance(part, torch.nn.Module) and part not in built and (heap := current_heap()):
                for each in part.modules():
                    # The heap knows the copies that this run has made.
                    is_new = each in built or not each._parameters
                    if not is_new and (sample := _sample(each, heap.memories)):
                        adopted.setdefault(each, sample)

        with (
            LateInit() as late_init,
            hooks.register_module_module_registration_hook(note),
            hooks.register_module_parameter_registration_hook(note),
        ):
            model = make()
        for stage in model if isinstance(model, list | tuple) else [model]:
            if isinstance(stage, torch.nn.Module):
                late_init.check(stage)
        changed.update(each for each, sample in adopted.items() if sample != _sample(each))
        return model

    return run
