"""The probe, for any PyTorch model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._library import Error
from .._plan import Plan, checked_seed
from .._probe import Report, diagnose
from ._hooks import gradients, running, statistics
from ._hooks.facts import Detail
from ._hooks.recorder import Recorder

_DTYPES = {torch.float64: "f64", torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def _ends_of(model: nn.Module, output: Any) -> list[Tensor]:
    ends = [each for each in running.ends_of(model, output) if each.requires_grad]
    if not ends:
        raise Error("the model's output holds no tensor that has a gradient")
    return ends


def _signals(ends: list[Tensor], seed: int) -> list[Tensor]:
    """The first is the one that the probe of a layout sends back."""
    names = [f"probe.gradient{f'.{i}' if i else ''}" for i in range(len(ends))]
    pairs = list(zip(names, ends, strict=True))
    init = {"type": "normal", "std": 1}
    plan = Plan(
        {"tensors": [{"name": n, "shape": list(end.shape), "init": init} for n, end in pairs]}
    )
    return [torch.from_numpy(plan.numpy(name, seed)).to(end) for name, end in pairs]


def _backward(
    model: nn.Module, ends: list[Tensor], seed: int, leaves: Sequence[Tensor] = ()
) -> gradients.Gradients:
    """Unlike `backward`, `grad` leaves every parameter's `.grad` alone."""
    learned = [each for each in model.parameters() if each.requires_grad]
    # As scalars, since PyTorch would take a second to import SymPy to check a gradient's shape.
    sums = [(end * each).sum() for end, each in zip(ends, _signals(ends, seed), strict=True)]
    found = torch.autograd.grad(sums, [*learned, *leaves], allow_unused=True)
    dense = (None if each is None else each.to_dense() for each in found)
    return dict(zip(learned, dense, strict=False))


def _dtype_of(model: nn.Module, output: Tensor) -> str:
    weight = running.first_weight(model)
    dtype = output.dtype if weight is None else weight.dtype
    if torch.is_autocast_enabled(output.device.type):
        dtype = torch.get_autocast_dtype(output.device.type)
    return _DTYPES.get(dtype, str(dtype))


def probe(
    model: nn.Module,
    batch: Any,
    *,
    seed: int = 0,
    mode: str = "train",
    singular_values: bool = True,
) -> Report:
    """Runs a batch forward and backward, and says whether the model will train.

    `batch` is a tensor or an array, a tuple of the model's arguments, or a dict of its keyword
    arguments. The model, its gradients and the global random state are left as they were.
    """
    seed = checked_seed(seed)
    model = getattr(model, "_orig_mod", model)  # compiled code would trace the hooks

    def again() -> gradients.Gradients:
        torch.clear_autocast_cache()
        ends = running.ends_of(model, running.call(model, running.copy_of(batch, model)))
        ends = [each for each in ends if each.requires_grad]
        return _backward(model, ends, seed) if ends else dict.fromkeys(model.parameters())

    with running.isolated(model, mode, seed), torch.enable_grad():
        inputs = running.copy_of(batch, model)
        first = next(running.tensors_in(inputs), None)
        if first is None:
            raise Error("the batch holds no tensor")
        batch_std = statistics.std(first) if first.is_floating_point() else None
        recorder = Recorder(model, Detail.SINGULAR_VALUES if singular_values else Detail.STATISTICS)
        with recorder.recording(inputs):
            output = running.call(model, inputs)
        ends = _ends_of(model, output)
        recorder.note_logits(ends[0])
        found = _backward(model, ends, seed, recorder.leaves)
        described = list(recorder.parameters.described.values())
        gradients.measure(described, model.parameters(), found, again)
    return diagnose(
        {
            "origin": "pytorch",
            "seed": str(seed),
            "mode": mode,
            "dtype": _dtype_of(model, ends[0]),
            "batch_size": len(first) if first.ndim else 1,
            "batch_std": batch_std,
            "layers": recorder.rows,
        }
    )
