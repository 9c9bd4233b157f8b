"""What only some types of layer put in their rows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from . import kinds, statistics
from .running import tensors_in
from .statistics import Row

_MASKED = -9999.0  # masks use -1e4, -1e9, the dtype's least number or -inf
_MOST_ATTENTION_SCORES = 1 << 26


class Parameters:
    """Describes each parameter once, however many rows use it."""

    def __init__(self, model: nn.Module, singular_values: bool) -> None:
        self.names: dict[Tensor, str] = {each: name for name, each in model.named_parameters()}
        self.entries: dict[Tensor, list[Row]] = {}
        self._described: dict[tuple[int, str], Row] = {}
        self._singular_values = singular_values

    def of_module(self, kind: str | None, module: nn.Module) -> Row:
        """A known layer has all the parameters below it. Another has those of its own that no
        row has yet."""
        own = module.named_parameters(recurse=kind is not None)
        return self.describe(
            kind or "", module, [each for each in own if kind or each[1] not in self.entries]
        )

    def describe(
        self,
        kind: str,
        module: nn.Module | None,
        named: Sequence[tuple[str, Tensor]],
        is_transposed: bool = False,
    ) -> Row:
        row: Row = {}
        for name, parameter in named:
            if parameter.numel() == 0 or not parameter.is_floating_point():
                continue
            role = kinds.role_of(kind, name, parameter)
            matrix = None
            if role in ("weight", "recurrent"):
                matrix = kinds.matrix_of(kind, module, parameter, is_transposed)
                row = {"fan_in": matrix.fan_in, "fan_out": matrix.fan_out} | row
            if (id(parameter), kind) not in self._described:
                entry = {"name": self.names[parameter], "role": role}
                entry |= statistics.moments(parameter)
                entry |= self._of_matrix(matrix) if matrix and kind != "embedding" else {}
                self._described[id(parameter), kind] = entry
                self.entries.setdefault(parameter, []).append(entry)
            row.setdefault("parameters", []).append(self._described[id(parameter), kind])
        return row

    def _of_matrix(self, matrix: kinds.Matrix) -> Row:
        row = statistics.singular_values(matrix.rows) if self._singular_values else {}
        return row | {"equal_units": statistics.equal_units(matrix.rows, matrix.groups)}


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
    elif (
        weight := getattr(module, "weight_ih_l0", getattr(module, "weight_ih", None))
    ) is not None:
        row["saturated"] = statistics.saturated_gates(given, weight)
    if isinstance(module, nn.RNNBase):
        stds = statistics.by_step(output, _time_axis(module, output))
        steps += ({"activation_std": std} for std in stds)
    return row


def correct_offset_scale(row: Row) -> None:
    """Some norms, such as Gemma's, multiply by 1 plus their weight, which is then no scale."""
    zeros = [each for each in row["parameters"] if each["mean"] == each["std"] == 0]
    if row["activation_std"] and len(zeros) == len(row["parameters"]):
        for each in zeros:
            each["role"] = "other" if each["role"] == "scale" else each["role"]


def of_module(kind: str | None, module: Any, inputs: Any, output: Tensor, steps: list[Row]) -> Row:
    row: Row = {}
    if output.ndim == 3 and not getattr(module, "batch_first", True):
        row["batch_axis"] = 1
    if kind in kinds.RECURRENT:
        row |= _of_recurrent(kind, module, next(tensors_in(inputs)), output, steps)
        if not isinstance(inputs[0][0] if inputs[0] else None, Tensor):  # packed, or by keyword
            steps.clear()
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
    if kind == "dropout":
        row["dropout_rate"] = _argument(args, kwargs, 1, "p")
    elif kind == "softmax":
        axis = _argument(args, kwargs, 1, "dim")
        allowed = next(tensors_in((args, kwargs))) > _MASKED
        row["saturated"] = statistics.saturated_choices(
            output, allowed, -1 if axis is None else axis
        )
    elif kind == "attention":
        row["saturated"] = _saturated_attention(function, args, kwargs)
    return row
