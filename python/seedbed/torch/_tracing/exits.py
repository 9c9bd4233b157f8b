"""The ways in which Python reads a tensor's memory without the dispatcher."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from .calls import tensors_in
from .heap import Heap

# The legacy constructors take a list's tensors through __float__ and __index__.
_READS = frozenset(("tolist", "__repr__", "__reduce_ex__", "__float__", "__int__", "__index__"))
_SHARES = frozenset(("numpy", "__array__", "__dlpack__", "apply_", "map_", "map2_"))
_READS_LISTS = frozenset(("tensor", "as_tensor", "asarray", "new_tensor", "new"))


class Exits(TorchFunctionMode):
    """Has the memory written first."""

    def __init__(self, heap: Heap) -> None:
        super().__init__()
        self._heap = heap

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name in _READS or name in _SHARES or name in _READS_LISTS:
            given = [*args, *kwargs.values()]
            if name in _READS_LISTS:
                given = [each for each in given if isinstance(each, list | tuple)]
            with _disable_current_modes():  # type: ignore[no-untyped-call]
                for tensor in tensors_in(given):
                    (self._heap.share if name in _SHARES else self._heap.show)(tensor)
        return func(*args, **kwargs)
