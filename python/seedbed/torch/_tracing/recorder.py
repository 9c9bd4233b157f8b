"""Watches each operation of a constructor, and puts off those that it can describe."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from ..._library import Error
from .._fill import DTYPES
from . import values
from .calls import Call, swapped, tensors_in
from .generators import Generators
from .heap import Heap, is_watched
from .rules import Output, fill_of, transform_of
from .strokes import Stroke
from .values import LOST, UNSET, Init
from .views import strides_for, whole


class _Source(NamedTuple):
    """In place of a tensor among an operation's arguments. Without a number, the one it writes."""

    number: int | None


class Recorder(TorchDispatchMode):
    def __init__(self, heap: Heap, generators: Generators) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.heap, self._generators = heap, generators
        self.device: torch.device | None = None  # that the constructor asked for

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation imports the compiler, which takes seconds

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        with torch._C.DisableTorchFunction():
            return self._dispatch(Call(func, args, kwargs or {}))

    def _dispatch(self, call: Call) -> Any:
        func, args, kwargs = call.operator, call.args, call.kwargs
        if any(tensor._python_dispatch for tensor in call.tensors):  # type: ignore[attr-defined]
            return NotImplemented  # the subclass comes back with the tensors that it wraps
        if call.schema.is_composite:  # under inference_mode, these come whole
            with self:
                return func.decompose(*args, **kwargs)
        device = kwargs.get("device")
        if device is not None and device.type not in ("cpu", "meta"):
            self.device, kwargs["device"] = device, torch.device("cpu")
        if call.name == "lift_fresh" and not (args[0].is_cpu or args[0].is_meta):
            self.device = args[0].device
            return args[0].cpu()
        if call.name in ("resize", "resize_as") and call.written and is_watched(args[0]):
            self.heap.resize(args[0], call.run)
            return args[0]
        if call.schema.is_view:
            return call.run()
        if func.namespace != "aten" or not all(map(self.heap.can_describe, call.written)):
            return self._run(call, None)
        if init := fill_of(call, self.heap.read):
            filled = self._fill(call, init)
            return self._run(call, None) if filled is None else filled
        if not _is_dense_on_cpu(call) or not all(is_watched(t) and t.numel() for t in call.tensors):
            return self._run(call, None)
        output = transform_of(call, self.heap.read)
        if output and all(stroke.value.init for stroke in output.strokes):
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
        if (
            not _is_dense_on_cpu(call)
            or min(shape, default=0) < 0
            or any(out.shape != tuple(shape) for out in call.written)
            or (init is not UNSET.init and dtype not in DTYPES)
            or (init["type"] in values.RANDOM_KINDS and not dtype.is_floating_point)
        ):
            return None
        if call.written:
            out = call.written[0]
        else:
            model = None if "size" in given else like
            strides = given.get("stride") or strides_for(shape, model, given.get("memory_format"))
            is_to_empty = model is not None and model.is_meta
            out = self.heap.allocate(shape, strides, dtype, LOST if is_to_empty else UNSET)
        if init["type"] == "constant":
            init = {**init, "value": values.rounded(init["value"], dtype)}
        if init is not UNSET.init and out.numel():
            self.heap.fill(out, init)
        return out

    def _transform(self, call: Call, output: Output) -> torch.Tensor:
        (box, first), *rest = output.strokes
        if call.written:
            out = call.written[0]
        else:
            shape = [stop for _, stop in box]
            strides = strides_for(shape, output.like, call.kwargs.get("memory_format"))
            out = self.heap.allocate(shape, strides, output.dtype, UNSET)
        if first.init and first.kind == "constant" and not rest:
            self.heap.fill(out, first.init)
            return out

        numbers = {id(source): number for number, source in enumerate(call.sources)}
        arguments = swapped(
            (call.args, call.kwargs), torch.Tensor, lambda tensor: _Source(numbers.get(id(tensor)))
        )
        operator, is_in_place = call.operator, bool(call.written)

        def writer(target: torch.Tensor, sources: list[torch.Tensor]) -> None:
            args, kwargs = swapped(
                arguments, _Source, lambda it: target if it.number is None else sources[it.number]
            )
            result = operator(*args, **kwargs)
            if not is_in_place:
                target.copy_(result)

        self.heap.write(out, output.strokes, call.sources, writer)
        return out

    def _run(self, call: Call, output: Output | None) -> Any:
        heap = self.heap
        value = heap.origin(call.sources)
        if output and call.written:
            heap.discard(call.written[0], call.sources)
        heap.realise(*call.tensors)
        if call.schema.is_random:
            value = value._replace(draws=value.draws | {heap.new_draw(0)})
            with self._generators.drawing():
                result = call.run()
        else:
            result = call.run()

        results = tensors_in([result])
        for tensors, is_written in ((call.written, True), (results, False)):
            for tensor in filter(is_watched, tensors):
                strokes = output.strokes if output else [Stroke(whole(tuple(tensor.shape)), value)]
                heap.note(tensor, strokes, is_written)
        is_followed = all(is_watched(tensor) or tensor.is_meta for tensor in results)
        heap.has_leaked |= value.is_random and not (is_followed and (results or call.written))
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


def refuse_inside_a_trace(name: str) -> None:
    """For what writes through pointers, which no recorder sees."""
    if current_heap():
        raise Error(f"{name} cannot be called by a constructor that is being traced")
