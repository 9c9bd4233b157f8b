"""Watches each operation of a constructor, and puts off those that it can describe."""

import itertools
import math
import mmap
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from ..._plan import Plan
from .._fill import DTYPES, PLAIN
from . import values
from .memory import Memory, Step, Stroke, element_count
from .rules import Call, Output, fill_of, tensors_in, transform_of
from .values import OUTSIDE, UNSET, Init, Value
from .views import View, whole

_MAP_NORESERVE = 0x4000  # Python's mmap names it only from 3.13 on
_LEAST_MAPPED_BYTES = 1 << 20
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_RANDOM_KINDS = ("uniform", "normal", "truncated_normal", "orthogonal", "sparse")


def is_watched(tensor: torch.Tensor) -> bool:
    plain = type(tensor) in PLAIN or not tensor._python_dispatch
    return plain and tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_quantized


class _Later:
    """An argument of an operation that was put off."""

    def __init__(self, view: View, render: Callable[[], torch.Tensor] | None) -> None:
        self.view = view
        self.render = render  # None for the storage that the operation writes


class Recorder(TorchDispatchMode):
    def __init__(self, seed: int, keys: Mapping[int, str], will_fill: bool) -> None:
        super().__init__()
        self.seed = seed
        self.keys = keys  # of the draws that are known to end in a plan's tensor
        self.will_fill = will_fill  # whether the tensors' memory is going to be used
        self.device: torch.device | None = None  # that the constructor asked for
        self.memories: WeakKeyDictionary[torch.UntypedStorage, Memory] = WeakKeyDictionary()
        self._draws = itertools.count()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation imports the compiler, which takes seconds

    # What is known

    def memory(self, tensor: torch.Tensor) -> Memory:
        storage = tensor.untyped_storage()
        if storage not in self.memories:
            self.memories[storage] = Memory(tensor, Value(None, frozenset([OUTSIDE])), True)
        return self.memories[storage]

    def read(self, tensor: torch.Tensor) -> list[Stroke]:
        if not is_watched(tensor) or not tensor.numel():
            return [Stroke(whole(tuple(tensor.shape)), Value())]
        strokes = self.memory(tensor).read(tensor)
        (box, value), *rest = strokes
        is_one = not any(stride for stride, _ in View.of(tensor).axes())
        if is_one and not rest and not value.init and value.draws <= {OUTSIDE}:
            self.realise(tensor)
            return [Stroke(box, values.constant(tensor[(0,) * tensor.ndim].item()))]
        return strokes

    def realise(self, tensor: torch.Tensor) -> None:
        if is_watched(tensor):
            self.memory(tensor).realise(tensor.untyped_storage())

    def forget(self, tensor: torch.Tensor) -> None:
        """For a tensor whose memory others can now write."""
        self.realise(tensor)
        self._note(tensor, values.numbers(stroke.value for stroke in self.read(tensor)))

    def _note(self, tensor: torch.Tensor, value: Value) -> None:
        if is_watched(tensor) and tensor.numel():
            self.memory(tensor).write(tensor, [Stroke(whole(tuple(tensor.shape)), value)])

    # Putting off

    def _put_off(
        self, tensor: torch.Tensor, strokes: list[Stroke], step: Step, reads_own: bool
    ) -> None:
        """`step` writes the tensor, in a flat one of its dtype."""
        storage = tensor.untyped_storage()
        if not reads_own and View.of(tensor).covers(element_count(tensor)):
            self.memories[storage] = Memory(tensor, UNSET, False)
        memory = self.memory(tensor)
        memory.write(tensor, strokes)
        if memory.dtype == tensor.dtype:
            memory.steps.append(step)
        else:
            dtype = tensor.dtype
            memory.steps.append(lambda flat: step(flat.view(dtype)))

    def fill(self, tensor: torch.Tensor, init: Init) -> None:
        if not tensor.numel():
            return
        view, seed = View.of(tensor), self.seed
        value = Value(init)
        key = "table"
        if value.kind in _RANDOM_KINDS:
            draw = next(self._draws)
            value, key = Value(init, frozenset([draw]), draw), self.keys.get(draw, f"draw {draw}")

        def step(flat: torch.Tensor) -> None:
            if value.kind == "constant":
                view.on(flat).fill_(init["value"])
                return
            drawn = {"name": key, "shape": view.shape, "init": values.finished(init)}
            view.on(flat).copy_(torch.from_numpy(Plan({"tensors": [drawn]}).numpy(key, seed)))

        self._put_off(tensor, [Stroke(whole(view.shape), value)], step, False)

    def _allocate(self, shape: Sequence[int], dtype: torch.dtype, real: Callable[[], Any]) -> Any:
        size = math.prod(shape) * dtype.itemsize
        if self.will_fill or size < _LEAST_MAPPED_BYTES:
            tensor = real()
        else:
            # Address space alone. The system would refuse to promise a tensor larger than its RAM.
            pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
            storage = torch.frombuffer(pages, dtype=dtype).untyped_storage()
            tensor = torch.empty(0, dtype=dtype).set_(storage, 0, shape)
        self.memories[tensor.untyped_storage()] = Memory(tensor, UNSET, False)
        return tensor

    def _new_tensor(self, call: Call, init: Init) -> torch.Tensor:
        """The tensor that a factory such as `zeros_like` would make, with nothing in it."""
        given = call.named
        like = given.get("self")
        shape = given.get("size", None if like is None else like.shape)
        shape = init["view"][1::2] if shape is None else shape
        dtype = given.get("dtype") or (torch.get_default_dtype() if like is None else like.dtype)
        if call.name == "full" and not given["dtype"]:
            dtype = torch.tensor(init["value"]).dtype
        order = given.get("memory_format")

        def real() -> Any:
            if init is UNSET.init:
                return call.operator(*call.args, **call.kwargs)
            if like is None or "size" in given:
                return torch.empty(shape, dtype=dtype)
            return torch.empty_like(like, dtype=dtype, device="cpu", memory_format=order)

        return self._allocate(shape, dtype, real)  # type: ignore[no-any-return]

    def _put_off_fill(self, call: Call, init: Init) -> torch.Tensor | None:
        out = call.written[0] if call.written else self._new_tensor(call, init)
        if init is UNSET.init:
            return out
        shape = call.named.get("size") or (init["view"][1::2] if "view" in init else out.shape)
        is_random = init["type"] in _RANDOM_KINDS
        if (
            tuple(shape) != out.shape
            or out.dtype not in DTYPES
            or (is_random and not out.is_floating_point())
        ):
            return None
        if init["type"] == "constant" and not out.is_floating_point():
            init = {**init, "value": torch.empty((), dtype=out.dtype).fill_(init["value"]).item()}
        self.fill(out, init)
        return out

    def _put_off_transform(self, call: Call, output: Output) -> torch.Tensor:
        shape = [stop for _, stop in output.strokes[0].box]
        like, order = output.like, call.kwargs.get("memory_format")

        def real() -> torch.Tensor:
            if like is None:
                return torch.empty(shape, dtype=output.dtype)
            return torch.empty_like(like, dtype=output.dtype, memory_format=order)

        out: torch.Tensor = (
            call.written[0] if call.written else self._allocate(shape, output.dtype, real)
        )
        (_, first), *rest = output.strokes
        if first.init and first.kind == "constant" and not rest:
            self.fill(out, first.init)
            return out

        own = out.untyped_storage()
        sources = call.tensors[1:] if call.name == "copy" else call.tensors
        reads_own = any(source.untyped_storage() is own for source in sources)
        view, operator, is_in_place = View.of(out), call.operator, bool(call.written)
        arguments = call.swapped(lambda tensor: self._later(tensor, own))

        def step(flat: torch.Tensor) -> None:
            args, kwargs = tree_map_only(
                _Later, lambda it: it.view.on(it.render() if it.render else flat), arguments
            )
            result = operator(*args, **kwargs)
            if not is_in_place:
                view.on(flat).copy_(result)

        self._put_off(out, output.strokes, step, reads_own)
        return out

    def _later(self, tensor: torch.Tensor, own: torch.UntypedStorage) -> _Later:
        storage, dtype = tensor.untyped_storage(), tensor.dtype
        if storage is own:
            return _Later(View.of(tensor), None)
        render = self.memory(tensor).snapshot(storage)
        return _Later(View.of(tensor), lambda: render().view(dtype))

    # Running

    def _run(self, call: Call, output: Output | None) -> Any:
        for tensor in call.tensors:
            self.realise(tensor)
        reads = call.tensors[1:] if call.name == "copy" else call.tensors
        value = values.numbers(stroke.value for tensor in reads for stroke in self.read(tensor))
        if torch.Tag.nondeterministic_seeded in call.operator.tags:
            value = value._replace(draws=value.draws | {next(self._draws)})
        result = call.operator(*call.args, **call.kwargs)
        for tensor in filter(is_watched, call.written or tensors_in(result)):
            storage = tensor.untyped_storage()
            known = self.memories.get(storage)
            is_resized = (
                known and math.prod(known.frame.shape) * known.dtype.itemsize != storage.nbytes()
            )
            if not known or is_resized:
                self.memories[storage] = Memory(tensor, value, True)
            elif not call.written or call.name.startswith("resize"):
                continue  # a view after all
            if output:
                self.memories[storage].write(tensor, output.strokes)
            else:
                self._note(tensor, value)
        return result

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func.has_kernel_for_dispatch_key(_COMPOSITE):  # under inference_mode, these come whole
            with self:
                return func.decompose(*args, **kwargs)
        device = kwargs.get("device")
        if device is not None and device.type not in ("cpu", "meta"):
            self.device, kwargs["device"] = device, torch.device("cpu")
        call = Call(func, args, kwargs)
        if call.name == "lift_fresh" and not (args[0].is_cpu or args[0].is_meta):
            self.device = args[0].device
            return args[0].cpu()
        is_reshaping = torch.Tag.inplace_view in func.tags and not call.name.startswith("resize")
        if func.is_view or is_reshaping or call.name in ("_unsafe_view", "set"):
            return func(*args, **kwargs)
        if func.namespace != "aten" or not self._can_describe(call):
            return self._run(call, None)
        if init := fill_of(call, self.read):
            filled = self._put_off_fill(call, init)
            return self._run(call, None) if filled is None else filled
        output = transform_of(call, self.read)
        if output and all(stroke.value.init for stroke in output.strokes):
            return self._put_off_transform(call, output)
        return self._run(call, output)

    @staticmethod
    def _can_describe(call: Call) -> bool:
        device, layout = call.kwargs.get("device"), call.kwargs.get("layout")
        if layout not in (None, torch.strided) or (device is not None and device.type == "meta"):
            return False
        if device is not None and call.name.endswith("_like"):
            return True  # to_empty
        return all(is_watched(tensor) and tensor.numel() for tensor in call.tensors)


class Exits(TorchFunctionMode):
    """Has memory written before Python reads it directly, unseen by the dispatcher."""

    _READS = frozenset(("tolist", "__repr__", "__reduce_ex__"))
    _SHARES = frozenset(("numpy", "__array__", "__dlpack__", "apply_", "map_"))

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in self._READS or name in self._SHARES:
            with _disable_current_modes():  # type: ignore[no-untyped-call]
                (self.recorder.realise if name in self._READS else self.recorder.forget)(args[0])
        return func(*args, **(kwargs or {}))
