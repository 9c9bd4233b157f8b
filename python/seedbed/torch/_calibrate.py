"""Calibrating any PyTorch model. Hooks measure each layer just before it runs, and the C library
says how to scale it, by the rules that it has for layouts."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from .._library import Error
from .._plan import Plan, as_plan, checked_seed
from .._probe import Use, calibration_scale
from .._source import Source
from ._hooks import kinds, running, statistics
from ._hooks.facts import Detail
from ._hooks.recorder import Recorder
from ._hooks.statistics import Row
from ._init import init_, verify

_MOST_ROUNDS = 8
_NEAR_ONE = 1e-3

_Output = Callable[[], Tensor]

# For each view of a plan, the tensor whose scale sets its own. None if no one scale does.
_Views = dict[str, str | None]


class Calibration(NamedTuple):
    scales: dict[str, float]  # by parameter
    plan: Plan | None  # with the scales and the seed written in


def _projections(module: Any, args: Any, kwargs: Any) -> Iterator[tuple[Any, _Output]]:
    """Each weight of a layer that can be rescaled, and a way to get the output that it sets."""

    def output() -> Tensor:
        return next(running.tensors_in(module.forward(*args, **kwargs)))

    own: dict[str, Any] = module._parameters  # without any that a parametrization works out
    if kinds.kind_of(module) in kinds.RECURRENT:
        inputs = next(running.tensors_in((args, kwargs)))
        for each in kinds.input_weights(module):
            yield each, partial(linear, inputs, each)
        return
    if not isinstance(module, nn.MultiheadAttention):
        yield own.get("weight"), output
        return
    given = dict(zip(("query", "key", "value"), args, strict=False)) | kwargs
    for prefix, key in {"in": "query", "q": "query", "k": "key", "v": "value"}.items():
        if (weight := own.get(f"{prefix}_proj_weight")) is not None:
            bias = module.in_proj_bias if prefix == "in" else None
            yield weight, partial(linear, given[key], weight, bias)
    yield module.out_proj._parameters.get("weight"), output


def _sizes(parameter: Tensor) -> dict[str, float]:
    rms = (statistics.norm(parameter) or math.nan) / math.sqrt(parameter.numel() or 1)
    fan_in = parameter.shape[-1] if parameter.ndim else 1
    return {"rms": rms, "std": statistics.std(parameter) or 0, "fan_in": fan_in}


def _record(model: nn.Module, batch: Any) -> list[Row]:
    recorder = Recorder(model, Detail.STRUCTURE)
    with recorder.recording(batch):
        output = running.call(model, batch)
    for logits in running.ends_of(model, output)[:1]:
        recorder.note_logits(logits)
    return recorder.rows


class _Fitter:
    """Tries scales on copies of the weights, so that a failure leaves the model as it was."""

    def __init__(self, model: nn.Module, stack: ExitStack, rows: list[Row], views: _Views) -> None:
        self.scales: dict[str, float] = {}  # by the name of the tensor that has the values
        self._model, self._stack = model, stack
        self._names: dict[Tensor, str] = {}  # of their owners
        self._owned: dict[str, list[Tensor]] = {}
        for name, each in model.named_parameters():
            if owner := views.get(name, name):
                self._names[each] = owner
                self._owned.setdefault(owner, []).append(each)
        self._originals: dict[Tensor, Tensor] = {}
        self._settled: set[Tensor] = set()  # the head, once it has been scaled for its logits
        self._done: set[Tensor] = set()  # in this round
        self._signal: float | None = None  # the size of the first embedding

        def parameters_of(rows: list[Row], role: str) -> list[Tensor]:
            entries = (each for row in rows for each in row["parameters"] if each["role"] == role)
            return [model.get_parameter(each["name"]) for each in entries]

        last = [row for row in rows if parameters_of([row], "weight")][-1:]
        last = [row for row in last if row["type"] not in kinds.RECURRENT]
        head = [row for row in last if row["type"] in ("linear", "conv") and "in_branch" not in row]
        self._output_biases = set(parameters_of(last, "bias"))
        self._head = next(iter(parameters_of(head, "weight")), None)
        self._branch_ends = set(parameters_of([r for r in rows if "ends_branch" in r], "scale"))

    def fit(self, batch: Any) -> None:
        self._done, self._signal = set(self._settled), None
        with ExitStack() as hooks:
            for module in self._model.modules():
                if kinds.kind_of(module) in kinds.UNIT_AXES:  # matrix layers and norms
                    hooks.enter_context(
                        module.register_forward_pre_hook(self._visit, with_kwargs=True)
                    )
            running.call(self._model, batch)

    def lower_logits(self, rows: list[Row]) -> bool:
        """Whether it changed the head, which may be an embedding too."""
        row = next((row for row in rows if row.get("loss")), None)
        if (
            row is None
            or self._head is None
            or not (self._head.requires_grad and self._head in self._names)
        ):
            return False
        factor = calibration_scale(Use.LOGITS, loss=row["loss"], classes=row["classes"])
        if factor != 1:
            self._multiply(self._head, factor)
            self._settled.update(self._owned[self._names[self._head]])
        return factor != 1

    def has_matrix(self) -> bool:
        return any(each.ndim > 1 for each in self._originals)

    def _is_free(self, parameter: Tensor | None) -> bool:
        if parameter is None or parameter not in self._names or parameter in self._done:
            return False
        return parameter.requires_grad and bool(parameter.any())

    def _set(self, parameter: Tensor, scale: float) -> None:
        """To so many times its first values."""
        if parameter not in self._originals:
            self._originals[parameter] = parameter.data
            self._stack.callback(setattr, parameter, "data", parameter.data)
        parameter.data = (self._originals[parameter].double() * scale).to(parameter.dtype)
        torch.clear_autocast_cache()

    def _multiply(self, parameter: Tensor, factor: float) -> None:
        name = self._names[parameter]
        self.scales[name] = float(f"{self.scales.get(name, 1) * factor:.7g}")
        for each in self._owned[name]:
            self._set(each, self.scales[name])
            self._done.add(each)

    def _scale_for(self, use: Use, parameter: Tensor, **evidence: float) -> None:
        if self._is_free(parameter):
            self._multiply(parameter, calibration_scale(use, **_sizes(parameter), **evidence))

    def _visit(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        for name, each in module.named_parameters():
            if "bias" in name:
                self._scale_for(Use.OUTPUT_BIAS if each in self._output_biases else Use.BIAS, each)
            elif re.match("weight_(hh|ih_l[1-9])", name):
                self._scale_for(Use.RECURRENT, each)
        kind = kinds.kind_of(module) or ""
        for weight, output in _projections(module, args, kwargs):
            if weight is None:
                continue
            if kind == "embedding":
                self._fit_table(weight, output)
            elif not kind.endswith("_norm"):
                self._fit_weight(weight, output)
            elif self._is_free(weight) and weight not in self._branch_ends:
                std = statistics.std(output())
                self._scale_for(Use.NORM, weight, variance=math.inf if std is None else std**2)

    def _fit_table(self, table: Tensor, output: _Output) -> None:
        if self._head is not None and self._names.get(table, "") == self._names.get(self._head):
            self._scale_for(Use.TIED_TABLE, table)
        elif self._signal is None:
            self._fit_weight(table, output)
        else:
            self._scale_for(Use.ADDED_TABLE, table, signal=self._signal)
        self._signal = self._signal or _sizes(table)["rms"]

    def _fit_weight(self, weight: Tensor, output: _Output) -> None:
        """The output is the scale times a product, plus the rest. The product is taken with a
        weight of a usual size, at which it neither overflows nor is lost beside the rest."""
        if not self._is_free(weight):
            return
        name = self._names[weight]
        usual = math.sqrt(len(weight)) / (statistics.norm(weight) or math.nan)
        before = self.scales.get(name, 1)
        self._set(weight, 0)
        rest = output().double().nan_to_num(0, 0, 0)
        self._set(weight, before * usual)
        product = (output().double() - rest) / usual
        if not product.isfinite().all():
            raise Error(f"the output of {name!r} is not finite at any scale")
        rest, product = rest - rest.mean(), product - product.mean()
        factor = calibration_scale(
            Use.WEIGHT,
            variance=float(product.square().mean()),
            covariance=float((product * rest).mean()),
            rest_variance=float(rest.square().mean()),
        )
        self._set(weight, before * factor)
        expected = statistics.std(product * factor + rest) or 0
        # A layer that standardises its own weight is not linear in it, and no scale changes it.
        is_linear = math.isclose(statistics.std(output()) or 0, expected, rel_tol=0.2)
        self._multiply(weight, factor if is_linear else 1)


def _views_of(plan: Plan) -> _Views:
    """As sb_entry_owner has it."""
    layout = json.loads(plan.text)
    tensors = chain(*(layout.get(key, []) for key in ("tensors", "unsaved", "sources")))
    direct: _Views = {}
    for each in tensors:
        init, parts = each.get("init", {}), each.get("parts", [])
        if any(own.get("type") == "view" for own in (init, *(part["init"] for part in parts))):
            source = None if parts or "map" in init else init["source"]
            direct |= dict.fromkeys((each["name"], *each.get("aliases", ())), source)

    def owner(name: str | None) -> str | None:
        return owner(direct[name]) if name in direct else name

    return {name: owner(name) for name in direct}


def _with_scales(plan: Plan, seed: int, scales: dict[str, float]) -> Plan:
    rules = {"rules": [{"scales": scales}]} if scales else {}
    return Plan(json.loads(plan.text) | {"seed": str(seed)} | rules)


def _tensors_of(model: nn.Module) -> dict[str, Tensor]:
    return dict(chain(model.named_parameters(), model.named_buffers()))


def _find_scales(
    model: nn.Module, batch: Any, mode: str, seed: int, plan: Plan | None, views: _Views
) -> dict[str, float]:
    def run(how: Callable[[Any], Any]) -> Any:
        with running.isolated(model, mode, seed), torch.no_grad():
            return how(running.copy_of(batch, model))

    # These follow their sources in ways that only the plan knows.
    mapped = {n: each for n, each in _tensors_of(model).items() if views.get(n, n) is None}
    with ExitStack() as stack:
        for each in mapped.values():
            stack.callback(setattr, each, "data", each.data)
            each.data = each.data.clone()
        fitter = _Fitter(model, stack, run(partial(_record, model)), views)
        for _ in range(_MOST_ROUNDS):
            before = dict(fitter.scales)
            run(fitter.fit)
            has_lowered = fitter.lower_logits(run(partial(_record, model)))
            if plan is not None and mapped:
                init_(mapped, _with_scales(plan, seed, fitter.scales))
            if not (has_lowered or (mapped and fitter.scales != before)):
                break
    if not fitter.has_matrix():
        raise Error("the batch ran through no module with a weight matrix that can be rescaled")
    return {name: scale for name, scale in fitter.scales.items() if abs(scale - 1) > _NEAR_ONE}


def calibrate(
    model: nn.Module,
    batch: Any,
    *,
    plan: Plan | Source | None = None,
    seed: int | None = None,
    mode: str = "train",
) -> Calibration:
    """Rescales weight matrices in place, in the order in which they run, until each layer's output
    has a std of 1 and the logits start near the loss of guessing. Large biases and recurrent
    weights are shrunk, and what is frozen or zero stays. `batch` is as for `probe`.

    Given the plan and seed that the model was filled from, the result has a plan that gives the
    rescaled weights, bit for bit. The views in that plan follow their sources.
    """
    model = getattr(model, "_orig_mod", model)
    plan = None if plan is None else as_plan(plan)
    seed = checked_seed(seed or 0) if plan is None else plan._seed(seed)
    views = {} if plan is None else _views_of(plan)
    scales = _find_scales(model, batch, mode, seed, plan, views)

    if plan is None:
        with torch.no_grad():
            for name, scale in scales.items():
                model.get_parameter(name).mul_(scale)
        return Calibration(scales, None)
    changed = {*scales, None}
    weights = {
        name: each for name, each in _tensors_of(model).items() if views.get(name, name) in changed
    }
    calibrated = _with_scales(plan, seed, scales)
    if weights:
        verify(weights, plan, seed)  # or else the scales would be for other weights
        init_(weights, calibrated)
    return Calibration(scales, calibrated)
