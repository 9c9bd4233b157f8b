"""Calls that the layers of a model make again and again.

Most of a constructor's calls make or fill one whole tensor. Such a call goes through the dispatcher
once, where the recorder finds out what it comes to. Equal calls then go straight to the heap, which
spares them the dispatcher's round trip through Python, and the arithmetic of `torch.nn.init`.
"""

import marshal
from collections.abc import Hashable
from typing import Any

import torch

from .._fill import PLAIN
from .heap import Filling
from .recorder import Recorder

_MAKERS = frozenset(("empty", "zeros", "ones", "full", "rand", "randn"))
_FILLERS = frozenset(("uniform_", "normal_", "kaiming_uniform_", "constant_", "fill_", "zero_"))
REPEATABLE = _MAKERS | _FILLERS


def _key(func: Any, tensor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    """All that the call can depend on, or None if that is more than numbers and a shape."""
    if torch._C._len_torch_dispatch_stack() != 1 or torch._C._len_torch_function_stack():
        return None  # other modes must see it
    rest = kwargs.copy()
    subject: Hashable
    if tensor is None:
        subject = rest.pop("dtype", None), rest.pop("device", None), torch.get_default_dtype()
    elif type(tensor) in PLAIN and tensor.layout is torch.strided and not vars(tensor):
        args = args if rest.pop("tensor", None) is tensor else args[1:]
        subject = tensor.dtype, tensor.shape, tensor.requires_grad and torch.is_grad_enabled()
    else:
        return None
    try:
        # Unlike ==, it tells 1 from 1.0, and 0.0 from -0.0.
        return func, subject, marshal.dumps((args, rest), 2)
    except ValueError:
        return None


class Repeats:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._known: dict[Hashable, Filling] = {}

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorder, heap = self._recorder, self._recorder.heap
        tensor = None if func.__name__ in _MAKERS else args[0] if args else kwargs.get("tensor")
        key = _key(func, tensor, args, kwargs)
        if known := self._known.get(key):
            with torch._C._DisableTorchDispatch():
                if (result := heap.repeat(known, tensor)) is not None:
                    return result

        count, recorder.filling = recorder.count, None
        result = func(*args, **kwargs)
        if key and recorder.filling and recorder.count == count + 1 and not result.grad_fn:
            is_all = result is tensor or (tensor is None and not result.requires_grad)
            if is_all and result.shape == recorder.filling.form.frame.shape:
                self._known[key] = recorder.filling
        return result
