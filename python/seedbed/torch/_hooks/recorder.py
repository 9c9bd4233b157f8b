"""Makes a row for each layer as a model runs.

Module hooks see the known layers. Outside those, a function mode follows every call, to find what
a model does by functions: activations, residual sums, and products with its own parameters.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from . import facts, kinds, statistics
from .flow import Node, join
from .running import tensors_in
from .statistics import Row

_JOINS = {
    **dict.fromkeys(("add", "radd", "iadd", "sub", "isub"), "sum"),
    **dict.fromkeys(("mul", "rmul", "imul", "matmul", "bmm", "einsum"), "product"),
    "scaled_dot_product_attention": "product",
}


@dataclass
class _Call:
    """A module that is running."""

    module: nn.Module
    kind: str | None
    first_row: int
    versions: dict[int, int]
    steps: list[Row] = field(default_factory=list)


def _versions(inputs: Any) -> dict[int, int]:
    return {id(each): each._version for each in tensors_in(inputs) if not each.is_inference()}


def _varies(tensor: Tensor) -> bool:
    return tensor.ndim > 0 and not bool((tensor == tensor[:1]).all())


def _replace_first(output: Any, tensor: Tensor) -> Any:
    if isinstance(output, PackedSequence):
        return output._replace(data=tensor)
    if type(output) in (tuple, list):
        return type(output)([_replace_first(output[0], tensor), *output[1:]])
    return tensor if isinstance(output, Tensor) else output


class Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module, detail: facts.Detail) -> None:
        super().__init__()
        self.rows: list[Row] = []
        self.leaves: list[Tensor] = []  # that make gradients reach the rows of frozen layers
        self.parameters = facts.Parameters(model, detail)
        self._measures = detail > facts.Detail.STRUCTURE
        self._names = {module: name for name, module in model.named_modules()}
        self._taken: set[str] = set()
        self._nodes = cast("dict[Tensor, Node]", WeakIdKeyDictionary())
        self._calls: list[_Call] = []
        self._quiet = 0  # inside a known layer, or a hook

    @contextmanager
    def recording(self, batch: Any) -> Iterator[None]:
        for tensor in tensors_in(batch):
            self._nodes[tensor] = Node(_varies(tensor), 1 if tensor.ndim > 2 else -1)
        with ExitStack() as stack:
            for each in self._names:
                stack.enter_context(each.register_forward_pre_hook(self._enter, with_kwargs=True))
                leave = each.register_forward_hook(self._leave, with_kwargs=True, always_call=True)
                stack.enter_context(leave)
            with self:
                yield

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "").strip("_")
        if self._quiet or name.endswith("_like") or name.startswith("new_"):
            return function(*args, **kwargs)
        if name == "cross_entropy" and args:
            self.note_logits(args[0], 1)
        # These take only a shape or a dtype from their second tensor.
        inputs = args[:1] if name == "to" or name.endswith("_as") else (args, kwargs)
        versions = _versions(inputs)
        output = function(*args, **kwargs)
        result = args[0] if name == "setitem" else output
        if next(tensors_in(result), None) is None:
            return output
        source, is_residual = self._source_of(inputs, _JOINS.get(name, "other"))
        if source is None:
            return output
        kind = "residual" if is_residual else kinds.FUNCTIONS.get(name)
        if kind and (
            row := facts.of_function(kind, function, args, kwargs, output, self.parameters)
        ):
            return self._add_row(row, source, output, versions)
        for tensor in tensors_in(result):
            self._nodes[tensor] = source
        return output

    def note_logits(self, logits: Tensor, axis: int | None = None) -> None:
        """Gives the row that they came from the loss that they would start at."""
        if (node := self._nodes.get(logits)) and node.row:
            unit_axis = node.unit_axis if logits.ndim > 2 else -1
            node.row |= statistics.starting_loss(logits, unit_axis if axis is None else axis)

    def _source_of(self, inputs: Any, how: str) -> tuple[Node | None, bool]:
        known = [each for each in tensors_in(inputs) if each in self._nodes]
        nodes = [self._nodes[each] for each in known if each.is_floating_point()]
        if nodes:
            return join(nodes, how)
        # Positions or a mask that are worked out from tokens are no branch of the tokens' path.
        return (Node(any(self._nodes[each].varies for each in known)) if known else None), False

    def _enter(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        is_hidden = self._quiet > 0
        self._quiet += 1
        kind = "hidden" if is_hidden else kinds.kind_of(module)
        call = _Call(module, kind, len(self.rows), _versions((args, kwargs)))
        self._calls.append(call)
        if kind is None:
            self._quiet -= 1
        if not is_hidden and isinstance(module, nn.RNNBase) and args and torch.is_tensor(args[0]):
            steps = self._tap(args[0], facts.step_gradient_hook(module, call.steps))
            self._nodes[steps] = self._nodes.get(args[0], Node(False))
            return (steps, *args[1:]), kwargs
        return None

    def _leave(self, module: nn.Module, args: Any, kwargs: Any, output: Any) -> Any:
        call = self._calls[-1]
        self._quiet += call.kind is None
        try:
            return output if call.kind == "hidden" else self._finish(call, (args, kwargs), output)
        finally:
            self._quiet -= 1
            self._calls.pop()

    def _finish(self, call: _Call, inputs: Any, output: Any) -> Any:
        module, first = call.module, next(tensors_in(output), None)
        if first is None or not first.is_floating_point() or first.numel() == 0:
            return output
        if call.kind:
            source = self._source_of(inputs, "other")[0]
            if call.kind == "embedding":
                source = Node(_varies(next(tensors_in(inputs))))
        else:
            source = self._nodes.get(first)
        parameters = self.parameters.of_module(call.kind, module)
        is_leaf = next(module.children(), None) is None and call.first_row == len(self.rows)
        if not (parameters or (source and (call.kind or is_leaf))):
            return output
        row = {"name": self._names[module], "type": call.kind or kinds.snake_case(module)}
        row |= parameters
        if self._measures:
            row |= facts.of_module(call.kind, module, inputs, first, call.steps)
        return self._add_row(row, source or Node(False), output, call.versions)

    def _name(self, row: Row) -> str:
        """A function goes by its module and type. The row's number sets equal names apart."""
        prefix = self._names[self._calls[-1].module] if self._calls else ""
        name = row.get("name") or f"{prefix}{'.' * bool(prefix)}{row['type']}#{len(self.rows)}"
        name += f"#{len(self.rows)}" * (name in self._taken)
        self._taken.add(name)
        return str(name)

    def _add_row(self, row: Row, source: Node, output: Any, versions: dict[int, int]) -> Any:
        tensor = next(tensors_in(output))
        axis = kinds.UNIT_AXES.get(row["type"], source.unit_axis) if tensor.ndim > 2 else -1
        if self._measures:
            batch_axis = row.pop("batch_axis", 0)
            row |= statistics.outputs(tensor, batch_axis if source.varies else None)
            row |= statistics.stuck(row.pop("activation", row["type"]), tensor, axis)
        row |= {"name": self._name(row), "source": source.number}
        row["units"] = tensor.shape[axis] if tensor.ndim else 1
        row.setdefault("parameters", [])
        node = Node(source.varies, axis, source, row, len(self.rows), source.depth + 1)
        self.rows.append(row)

        def note_gradient(gradient: Tensor | None) -> None:
            if gradient is not None:
                row.update(statistics.spread("gradient", gradient))

        # A copy keeps this row's gradient apart from its input's, and safe from a write to a view.
        was_written = versions.get(id(tensor), tensor._version) != tensor._version
        needs_copy = not was_written and (id(tensor) in versions or tensor._is_view())
        output = _replace_first(output, self._tap(tensor, note_gradient, needs_copy))
        for each in (tensor, *tensors_in(output)):
            self._nodes[each] = node
        return output

    def _tap(self, tensor: Tensor, hook: Callable[..., None], needs_copy: bool = True) -> Tensor:
        """The tensor to go on with, whose gradient `hook` will see."""
        if not torch.is_grad_enabled():
            return tensor
        if not tensor.requires_grad:
            tensor = tensor.detach().requires_grad_()
            self.leaves.append(tensor)
        if needs_copy or tensor.is_leaf:
            tensor = tensor.clone()
        tensor.register_hook(hook)  # type: ignore[no-untyped-call]
        return tensor
