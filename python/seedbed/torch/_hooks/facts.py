"""What only some types of layer put in their rows."""

import copy
import enum
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from . import kinds, statistics
from .running import tensors_in
from .statistics import Row

_MOST_ATTENTION_SCORES = 1 << 26


class Described(NamedTuple):
    """A parameter, as one type of layer uses it."""

    parameter: Tensor
    entry: Row  # in the report
    units: Callable[[Tensor], kinds.Matrix] | None  # of it or its gradient, if it is a matrix


class Detail(enum.IntEnum):
    """How much a row holds. Each has all that those before it have."""

    STRUCTURE, STATISTICS, SINGULAR_VALUES = range(3)


class Parameters:
    """Describes each parameter once, however many rows use it."""

    def __init__(self, model: nn.Module, detail: Detail) -> None:
        self.names: dict[Tensor, str] = {each: name for name, each in model.named_parameters()}
        self.described: dict[tuple[int, str], Described] = {}
        self._seen: set[Tensor] = set()
        self.detail = detail

    def of_module(self, kind: str | None, module: nn.Module) -> Row:
        """A known layer has all the parameters below it. Another has those of its own that no
        row has yet."""
        own = list(module.named_parameters(recurse=kind is not None))
        if kind is None:
            for prefix, child in module.named_children():
                if isinstance(child, nn.ParameterList | nn.ParameterDict):  # which is never called
                    own += child.named_parameters(prefix)
            own = [each for each in own if each[1] not in self._seen]
        return self.describe(kind or "", module, own)

    def describe(
        self,
        kind: str,
        module: nn.Module | None,
        named: Sequence[tuple[str, Tensor]],
        is_transposed: bool = False,
    ) -> Row:
        row: Row = {}
        units = partial(kinds.matrix_of, kind, module, is_transposed=is_transposed)
        for name, parameter in named:
            if parameter.numel() == 0 or not parameter.is_floating_point():
                continue
            role = kinds.role_of(kind, name, parameter)
            matrix = units(parameter) if role in ("weight", "recurrent") else None
            if matrix:
                row = {"fan_in": matrix.fan_in, "fan_out": matrix.fan_out} | row
            if (key := (id(parameter), kind)) not in self.described:
                entry: Row = {"name": self.names[parameter], "role": role}
                if matrix:
                    entry |= {"fan_in": matrix.fan_in, "transposed": matrix.is_transposed}
                has_units = matrix is not None and kind != "embedding"
                entry |= self._measure(parameter, matrix if has_units else None)
                self.described[key] = Described(parameter, entry, units if has_units else None)
                self._seen.add(parameter)
            row.setdefault("parameters", []).append(self.described[key].entry)
        return row

    def _measure(self, parameter: Tensor, matrix: kinds.Matrix | None) -> Row:
        if self.detail == Detail.STRUCTURE:
            return {}
        row = statistics.moments(parameter)
        if matrix:
            row["equal_units"] = statistics.equal_units(matrix.rows, matrix.groups)
        if matrix and self.detail == Detail.SINGULAR_VALUES:
            row |= statistics.singular_values(matrix.rows)
        return row


def _time_axis(module: nn.RNNBase, values: Tensor) -> int:
    return int(module.batch_first and values.ndim == 3)


def step_gradient_hook(module: nn.RNNBase, steps: list[Row]) -> Callable[..., None]:
    def note(gradient: Tensor) -> None:
        stds = statistics.by_step(gradient, _time_axis(module, gradient))
        for step, std in zip(steps, stds, strict=True):
            step["gradient_std"] = std

    return note


def _of_recurrent(kind: str, module: Any, given: Tensor, output: Tensor, steps: list[Row]) -> Row:
    row: Row = {"steps": steps}
    if kind == "rnn":
        row["activation"] = module.nonlinearity
    elif weights := kinds.input_weights(module):
        row["saturated"] = statistics.saturated_gates(given, torch.cat(weights))
    if isinstance(module, nn.RNNBase):
        stds = statistics.by_step(output, _time_axis(module, output))
        steps += ({"activation_std": std} for std in stds)
    return row


@torch.no_grad()
def _saturated_heads(module: nn.MultiheadAttention, args: Any, kwargs: Any) -> float | None:
    names = ("query", "key", "value", "key_padding_mask", "need_weights", "attn_mask")
    given = dict(zip(names, args, strict=False)) | kwargs
    given |= {"need_weights": True, "average_attn_weights": False}
    query, key = given["query"], given["key"]
    count = query.shape[:-1].numel() * key.shape[int(module.batch_first and key.ndim == 3)]
    if (
        type(module) is not nn.MultiheadAttention
        or count * module.num_heads > _MOST_ATTENTION_SCORES
    ):
        return None
    undropped = copy.copy(module)  # which shares its weights
    undropped.dropout = 0.0
    allowed: Any = undropped.forward(**given | {"query": torch.zeros_like(query)})[1]
    chances: Any = undropped.forward(**given)[1]
    return statistics.saturated_choices(chances, allowed > 0, -1)


def of_module(kind: str | None, module: Any, inputs: Any, output: Tensor, steps: list[Row]) -> Row:
    row: Row = {}
    if output.ndim == 3 and not getattr(module, "batch_first", True):
        row["batch_axis"] = 1
    if kind in kinds.RECURRENT:
        row |= _of_recurrent(kind, module, next(tensors_in(inputs)), output, steps)
        if not isinstance(inputs[0][0] if inputs[0] else None, Tensor):  # packed, or by keyword
            steps.clear()
    elif kind == "attention":
        row["saturated"] = _saturated_heads(module, *inputs)
    elif kind == "dropout":
        row["dropout_rate"] = module.p
    elif isinstance(module, nn.modules.batchnorm._BatchNorm) and (
        module.training or module.running_mean is None
    ):
        row["values_per_channel"] = output.numel() // output.shape[1]
    return row


def _argument(args: Sequence[Any], kwargs: dict[str, Any], place: int, name: str) -> Any:
    return args[place] if len(args) > place else kwargs.get(name)


@torch.no_grad()
def _saturated_attention(
    attend: Callable[..., Tensor], args: Sequence[Any], kwargs: dict[str, Any]
) -> float | None:
    """A fused kernel hides its softmax, but gives it as the result when the values are one-hot."""
    names = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
    given = dict(zip(names, args, strict=False)) | kwargs
    given["dropout_p"] = 0.0
    query, key = given["query"], given["key"]
    count = key.shape[-2]
    if query.shape[:-1].numel() * count > _MOST_ATTENTION_SCORES:
        return None
    one_hot = torch.eye(count, dtype=key.dtype, device=key.device)
    given["value"] = one_hot.expand(*key.shape[:-1], count)
    allowed = attend(**given | {"query": torch.zeros_like(query)}) > 0
    return statistics.saturated_choices(attend(**given), allowed, -1)


def _of_product(
    kind: str, is_matmul: bool, args: Sequence[Any], kwargs: dict[str, Any], parameters: Parameters
) -> Row | None:
    """A product is a layer if its second factor is a parameter, or the transpose of one."""
    factor, bias = _argument(args, kwargs, 1, "weight"), _argument(args, kwargs, 2, "bias")
    if factor is None or (is_matmul and factor.ndim != 2):
        return None
    base = factor._base
    is_flipped = base is not None and base.stride() == factor.stride()[::-1]
    weight = base if is_flipped and base.numel() == factor.numel() else factor
    if weight not in parameters.names:
        return None
    named = [("weight", weight)] + [("bias", bias)] * (bias in parameters.names)
    row = parameters.describe(kind, None, named, is_transposed=is_matmul != is_flipped)
    return row | {"name": parameters.names[weight].removesuffix(".weight")}


def of_function(
    kind: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    output: Tensor,
    parameters: Parameters,
) -> Row | None:
    """None if the call is no layer after all."""
    if not output.is_floating_point() or output.numel() == 0:
        return None
    row: Row = {"type": kind}
    if kind in ("linear", "conv"):
        product = _of_product(kind, "matmul" in function.__name__, args, kwargs, parameters)
        return product and row | product
    if parameters.detail == Detail.STRUCTURE:
        return row
    if kind == "dropout":
        row["dropout_rate"] = _argument(args, kwargs, 1, "p")
    elif kind == "softmax":
        axis = _argument(args, kwargs, 1, "dim")
        allowed = next(tensors_in((args, kwargs))) > statistics.MASKED
        row["saturated"] = statistics.saturated_choices(
            output, allowed, -1 if axis is None else axis
        )
    elif kind == "attention":
        row["saturated"] = _saturated_attention(function, args, kwargs)
    return row
