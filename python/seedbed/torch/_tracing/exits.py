"""The ways in which Python reads a tensor's memory without the dispatcher."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from .calls import tensors_in
from .recorder import Recorder
from .repeats import REPEATABLE, Repeats

# The legacy constructors take a list's tensors through __float__ and __index__, and pickling
# takes the storage.
_READS = ("tolist", "__repr__", "__float__", "__int__", "__index__", "untyped_storage", "storage")
_EXPOSES = ("data_ptr", "const_data_ptr", "untyped_storage", "storage")
_SHARES = ("numpy", "__array__", "__dlpack__", "apply_", "map_", "map2_")
_TAKES_DATA = ("tensor", "as_tensor", "asarray", "new_tensor", "new")
_WATCHED = frozenset((*_READS, *_EXPOSES, *_SHARES, *_TAKES_DATA, "__getitem__", "__setitem__"))


def _unseen(name: str, given: list[Any]) -> list[torch.Tensor]:
    """The tensors that a function reads directly."""
    if name in ("__getitem__", "__setitem__"):
        given = list(given[1]) if isinstance(given[1], tuple) else [given[1]]
    elif name not in _TAKES_DATA:
        return tensors_in(given)
    return tensors_in(each for each in given if isinstance(each, list | tuple))


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """For the trace's own work, in the middle of a constructor."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


class Exits(TorchFunctionMode):
    """Has the memory written first."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._heap, self._repeats = recorder.heap, Repeats(recorder)

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name in REPEATABLE:
            return self._repeats.call(func, args, kwargs)
        if name in _WATCHED and (tensors := _unseen(name, [*args, *kwargs.values()])):
            with unwatched():
                if not name.endswith("data_ptr"):
                    self._heap.leak(tensors)
                for tensor in tensors:
                    if name in _SHARES:
                        self._heap.share(tensor)
                    elif name in _EXPOSES:
                        self._heap.expose(tensor)
        return func(*args, **kwargs)
