"""Watches each operation of a constructor, and puts off those that it can describe."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from .._fill import DTYPES, PLAIN
from .calls import Call, Mode, schema_of, tensors_in
from .distributions import RANDOM_KINDS, Init
from .draws import Recipe
from .heap import Filling, Heap
from .memories import is_watched
from .regions import Region
from .rules import Output, fill_of, transform_of
from .steps import rounded
from .values import LOST, OUTSIDE, UNSET, Given, kind
from .views import View, extents, strides_for, whole

_COMMON_VIEWS = frozenset(("detach", "split", "view", "slice", "select", "t"))
_READS_NO_ELEMENTS = ("is_pinned", "is_same_size", "is_set_to")


class Recorder(Mode):  # type: ignore[no-untyped-call]
    def __init__(self, heap: Heap) -> None:
        super().__init__()
        self.heap = heap
        self.device: torch.device | None = None  # that the constructor asked for
        self.count = 0  # of operations that are not views
        self.filling: Filling | None = None  # by the latest of them to fill a tensor

    def dispatch(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if schema_of(operator).name in _COMMON_VIEWS and type(args[0]) in PLAIN:
            return operator(*args, **kwargs)
        call = Call(operator, args, kwargs)
        if any(tensor._python_dispatch for tensor in call.tensors):  # type: ignore[attr-defined]
            return NotImplemented  # the subclass comes back with the tensors that it wraps
        device = kwargs.get("device")
        if device is not None and device.type not in ("cpu", "meta"):
            self.device, kwargs["device"] = device, torch.device("cpu")
        if call.name == "lift_fresh" and not (args[0].is_cpu or args[0].is_meta):
            self.device = args[0].device
            return args[0].cpu()
        if call.name in ("resize", "resize_as") and call.written and is_watched(args[0]):
            self.heap.resize(args[0], call.run)
            return args[0]
        if call.name == "_foreach_copy" and call.written:  # as averaged models take their weights
            for pair in zip(*args[:2], strict=True):
                self.dispatch(torch.ops.aten.copy_.default, pair, {})
            return None
        if call.schema.is_view or call.name in _READS_NO_ELEMENTS:
            return call.run()
        self.count += 1
        self.heap.note_scalars((*args, *kwargs.values()))
        if operator.namespace != "aten" or not all(map(self.heap.can_describe, call.written)):
            return self._run(call, None)
        if init := fill_of(call, self.heap.read):
            filled = self._fill(call, init)
            return self._run(call, None) if filled is None else filled
        if not _is_dense_on_cpu(call) or not all(is_watched(t) and t.numel() for t in call.tensors):
            return self._run(call, None)
        is_raw = call.name == "copy" and args[0].dtype == args[1].dtype == torch.uint8
        if is_raw and self.heap.copy_storage(*args[:2]):
            return args[0]
        output = transform_of(call, self.heap.read)
        if output and all(kind(region.value) != "numbers" for region in output.regions):
            return self._transform(call, output)
        return self._run(call, output)

    def _fill(self, call: Call, init: Init) -> torch.Tensor | None:
        """None for a call that must run, if only to be refused by PyTorch."""
        given, like = call.named, next(iter(call.tensors), None)
        shape: Sequence[int] | None = given.get("size")
        if shape is None:
            shape = init["view"][1::2] if "view" in init else call.tensors[0].shape
        dtype = given.get("dtype") or (torch.get_default_dtype() if like is None else like.dtype)
        if call.name == "full" and like is None and not given["dtype"]:
            dtype = torch.tensor(init["value"], device="cpu").dtype
        is_random = init["type"] in RANDOM_KINDS
        if (
            not _is_dense_on_cpu(call)
            or min(shape, default=0) < 0
            or any(out.shape != tuple(shape) for out in call.written)
            or (init is not UNSET.init and dtype not in DTYPES)
            or (is_random and not dtype.to_real().is_floating_point)
            or (dtype.is_complex and (init.get("value") or "gain" in init))  # unlike in each half
        ):
            return None
        if call.written:
            out = call.written[0]
        else:
            model = None if "size" in given else like
            strides = given.get("stride") or strides_for(shape, model, given.get("memory_format"))
            is_to_empty = model is not None and model.is_meta
            out = self.heap.allocate(shape, strides, dtype, LOST if is_to_empty else UNSET)
        if not out.numel() or (init is UNSET.init and call.tensors):
            return out
        content: Given | Recipe = UNSET if init is UNSET.init else Given(init)
        if is_random:
            method, numbers = f"{init['type']}_", list(init.values())[1:]
            if dtype.is_complex and "std" in init:
                init = {**init, "std": init["std"] / math.sqrt(2)}
            content = Recipe.of(
                out,
                init,
                lambda out, generator: getattr(out, method)(*numbers, generator=generator),
            )
        elif "value" in init:
            content = Given({**init, "value": rounded(init["value"], dtype.to_real())})
        self.filling = self.heap.fill(out, content, given.get("generator"))
        return out

    def _transform(self, call: Call, output: Output) -> torch.Tensor:
        if call.written:
            out = call.written[0]
            is_constant = [kind(region.value) for region in output.regions] == ["constant"]
            self.heap.discard(out, () if is_constant else call.sources)
        else:
            shape = extents(output.regions[0].box)[: -1 if output.dtype.is_complex else None]
            strides = strides_for(shape, output.like, call.kwargs.get("memory_format"))
            out = self.heap.allocate(shape, strides, output.dtype, UNSET)
        self.heap.write(out, output.regions)
        return out

    def _run(self, call: Call, output: Output | None) -> Any:
        heap = self.heap
        value = heap.origin(call.sources)
        if output and call.written:
            heap.discard(call.written[0], call.sources)
        heap.realise(*call.tensors)
        heap.unseal(call.written)
        if call.schema.is_random:
            with heap.generators.drawing(call.named.get("generator")) as state:
                result = call.run()
            heap.operation_count += 1
            origin = OUTSIDE if state.is_seeded else heap.operation_count
            value = Given(None, value.origins | {origin})
        else:
            result = call.run()

        results = tensors_in([result])
        is_followed = all(is_watched(tensor) or tensor.is_meta for tensor in results)
        if not (is_followed and (results or call.written)) or call.schema.has_data_shape:
            heap.leak(call.sources, isinstance(result, bool))
        for tensors, is_written in ((call.written, True), (results, False)):
            for tensor in filter(is_watched, tensors):
                plain = [Region(whole(View.of(tensor).shape), value)]
                heap.note(tensor, output.regions if output else plain, is_written)
        return result


def _is_dense_on_cpu(call: Call) -> bool:
    """Of its result."""
    device, layout = call.kwargs.get("device"), call.kwargs.get("layout")
    return (
        layout in (None, torch.strided)
        and (device.type == "cpu" if device else all(tensor.is_cpu for tensor in call.tensors))
        and all(is_watched(tensor) or tensor.is_meta for tensor in call.tensors)
    )


def current_heap() -> Heap | None:
    """Of the trace that this thread is in."""
    modes = _get_current_dispatch_mode_stack()
    return next((mode.heap for mode in modes if isinstance(mode, Recorder)), None)
