"""The probe beside the same statistics in PyTorch, written for speed."""

import json
from collections.abc import Iterator
from functools import partial

import torch
from torch.nn import functional

import seedbed

from .compute import CORES
from .product import ROOT, Json
from .turns import in_turns, timed

DEEP_MLP: Json = {
    "input": [1000],
    "layers": [
        {
            "name": "h",
            "type": "repeat",
            "count": 10,
            "layers": [
                {"name": "fc", "type": "linear", "out": 1000, "init": "kaiming_normal"},
                {"type": "relu"},
            ],
        }
    ],
}


def spread(values: torch.Tensor) -> Iterator[torch.Tensor]:
    """The moments, and what f16 would lose. As in seedbed, what the range rules out is skipped."""
    flat = values.movedim(1, -1).reshape(-1)  # as it lies in memory
    sizes = flat.abs()
    yield flat.mean()
    yield flat.dot(flat)
    if not sizes.max() < 65520:
        yield from ((sizes >= 65520).count_nonzero(), flat.isfinite().count_nonzero())
    yield (sizes <= 2**-25).count_nonzero() - (sizes == 0).count_nonzero()


class Peer:
    """A layout's layers as PyTorch functions. Its weights are made once, outside the timing."""

    def __init__(self, layout: Json, samples: int) -> None:
        plan = seedbed.Plan(layout)
        self.layout, self.samples = layout, samples
        self.weights = {
            name: self.fastest(torch.from_numpy(plan.numpy(name))).requires_grad_()
            for name in plan.tensors
            if name.endswith(("weight", "bias"))
        }
        self.results: list[torch.Tensor] = []

    @staticmethod
    def fastest(values: torch.Tensor) -> torch.Tensor:
        return values.contiguous(memory_format=torch.channels_last) if values.ndim == 4 else values

    def apply(self, layer: Json, name: str, x: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weights.get(f"{name}.weight"), self.weights.get(f"{name}.bias")
        padding = layer.get("padding", 0)
        match layer["type"]:
            case "linear" if weight is not None:
                return functional.linear(x, weight, bias)
            case "conv" if weight is not None:
                return functional.conv2d(x, weight, bias, layer.get("stride", 1), padding)
            case "batch_norm":
                return functional.batch_norm(x, None, None, weight, bias, training=True)
            case "max_pool":
                return functional.max_pool2d(x, layer["kernel"], layer.get("stride"), padding)
            case "residual":
                inner = partial(self.run, x=x, prefix=f"{name}." if "name" in layer else name)
                return inner(layer["layers"]) + inner(layer.get("shortcut", []))
            case "dropout":
                return functional.dropout(x, layer["rate"])
            case "global_avg_pool":
                return functional.adaptive_avg_pool2d(x, 1).flatten(1)
            case "flatten":
                return x.flatten(1)
            case "relu":
                return x.relu()
        raise ValueError(layer["type"])

    def run(self, layers: list[Json], x: torch.Tensor, prefix: str = "") -> torch.Tensor:
        for layer in layers:
            name = prefix + layer.get("name", "")
            if layer["type"] == "repeat":
                for index in range(layer["count"]):
                    x = self.run(layer["layers"], x, f"{name}.{layer.get('start', 0) + index}.")
                continue
            x = self.apply(layer, name, x)
            self.measure(x.detach(), is_relu=layer["type"] == "relu")
            x.register_hook(lambda gradient: self.results.extend(spread(gradient)))  # type: ignore[no-untyped-call]
        return x

    def measure(self, values: torch.Tensor, *, is_relu: bool) -> None:
        stored = values.movedim(1, -1).reshape(len(values), -1)
        means = stored.mean(0)  # which with the squares give the signal's std
        self.results += [*spread(values), means.dot(means), stored.histc(32)]
        if is_relu:
            self.results.append(stored.view(-1, values.shape[1]).amax(0).count_nonzero())

    def measure_parameter(self, values: torch.Tensor, gradient: torch.Tensor) -> None:
        self.results += [*torch.std_mean(values), gradient.norm()]
        if values.ndim == 1:
            return
        # A Gram matrix is several times faster than svdvals, and a hash than unique(dim=0).
        matrix = values.flatten(1).double()
        gram = matrix @ matrix.T if len(matrix) <= matrix.shape[1] else matrix.T @ matrix
        hashes = matrix @ torch.randn(matrix.shape[1], dtype=torch.float64)
        self.results += [torch.linalg.eigvalsh(gram)[[0, -1]], hashes.sort().values.diff()]

    def probe(self) -> None:
        self.results.clear()
        batch = self.fastest(torch.randn(self.samples, *self.layout["input"]))
        output = self.run(self.layout["layers"], batch)
        weights = list(self.weights.values())
        gradients = torch.autograd.grad(output, weights, torch.randn_like(output))
        for values, gradient in zip(weights, gradients, strict=True):
            self.measure_parameter(values.detach(), gradient)


def example(name: str) -> Json:
    layout: Json = json.loads((ROOT / f"examples/{name}.json").read_bytes())
    return layout


def compare(title: str, layout: Json, samples: int, rounds: int = 7) -> None:
    torch.set_num_threads(CORES)
    ours, peer = f"{title}, {samples} samples", "PyTorch, channels last"
    contenders = {
        ours: timed(1, partial(seedbed.probe, layout, batch_size=samples)),
        peer: timed(1, Peer(layout, samples).probe),
    }
    in_turns("/s", contenders, rounds).report(ours, peer, 1)


def probe() -> None:
    """Probes a second, beside the same statistics in PyTorch, whose weights are already made"""
    compare("mlp.json", example("mlp"), 256)
    compare("ten 1000-wide layers", DEEP_MLP, 256)
    compare("cnn.json", example("cnn"), 256)
    compare("resnet50.json", example("resnet50"), 16, rounds=3)
