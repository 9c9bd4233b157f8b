"""The probe beside the same statistics in PyTorch, written for speed."""

import json
import time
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


def one_layer(layer: Json, length: int, width: int) -> Json:
    return {"input": [length, width], "layers": [{"name": "it", **layer}]}


def as_stored(values: torch.Tensor) -> torch.Tensor:
    return values.movedim(1, -1) if values.ndim == 4 else values


def spread(values: torch.Tensor) -> Iterator[torch.Tensor]:
    """The moments, and what f16 would lose. As in seedbed, what the range rules out is skipped."""
    flat = as_stored(values).reshape(-1)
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
            if "weight" in name or "bias" in name
        }
        self.tables = {
            f"{each['name']}.weight": each["in"]
            for each in layout["layers"]
            if each["type"] == "embedding"
        }
        self.results: list[torch.Tensor] = []

    @staticmethod
    def fastest(values: torch.Tensor) -> torch.Tensor:
        return values.contiguous(memory_format=torch.channels_last) if values.ndim == 4 else values

    def recur(self, layer: Json, name: str, x: torch.Tensor) -> torch.Tensor:
        """With the fused kernel that nn.LSTM and nn.GRU call, and the statistics of each step."""
        weights = [each for key, each in self.weights.items() if key.startswith(f"{name}.")]
        levels = layer.get("num_layers", 1)
        zeros = torch.zeros(levels, len(x), layer["out"])
        self.results.append(((x.detach() @ weights[0].detach().T).abs() > 5.3).count_nonzero())
        x.register_hook(lambda gradient: self.results.append(gradient.std((0, 2))))  # type: ignore[no-untyped-call]
        options = weights, True, levels, 0.0, True, False, True
        if layer["type"] == "lstm":
            x = torch.lstm(x, (zeros, zeros), *options)[0].contiguous()
        else:
            x = torch.gru(x, zeros, *options)[0].contiguous()
        self.results.append(x.detach().std((0, 2)))
        return x

    def attend(self, heads: int, name: str, x: torch.Tensor) -> torch.Tensor:
        """The fused kernel hides its weights, so those are made again for the saturated share."""

        def project(x: torch.Tensor, prefix: str) -> torch.Tensor:
            return functional.linear(x, *(self.weights[prefix + end] for end in ("weight", "bias")))

        fused = project(x, f"{name}.in_proj_").view(*x.shape[:2], 3, heads, -1)
        query, key, value = fused.permute(2, 0, 3, 1, 4)
        scores = query.detach() / query.shape[-1] ** 0.5 @ key.detach().mT
        self.results.append((scores.softmax(-1).amax(-1) > 0.99).count_nonzero())
        mixed = functional.scaled_dot_product_attention(query, key, value)
        return project(mixed.transpose(1, 2).flatten(2), f"{name}.out_proj.")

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
            case "layer_norm":
                return functional.layer_norm(x, x.shape[-1:], weight, bias)
            case "embedding" if weight is not None:
                return x + weight if x.is_floating_point() else functional.embedding(x, weight)
            case "lstm" | "gru":
                return self.recur(layer, name, x)
            case "attention":
                return self.attend(layer["heads"], name, x)
            case "gelu":
                return functional.gelu(x)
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
        stored = as_stored(values).reshape(len(values), -1)
        means = stored.mean(0)  # which with the squares give the signal's std
        self.results += [*spread(values), means.dot(means), stored.histc(32)]
        if is_relu:
            self.results.append(
                stored.view(-1, as_stored(values).shape[-1]).amax(0).count_nonzero()
            )

    def measure_parameter(self, name: str, values: torch.Tensor, gradient: torch.Tensor) -> None:
        self.results += [*torch.std_mean(values), gradient.norm()]
        if values.ndim == 1 or name in self.tables:
            return
        # A Gram matrix is several times faster than svdvals, and a hash than unique(dim=0).
        matrix = values.flatten(1).double()
        gram = matrix @ matrix.T if len(matrix) <= matrix.shape[1] else matrix.T @ matrix
        hashes = matrix @ torch.randn(matrix.shape[1], dtype=torch.float64)
        self.results += [torch.linalg.eigvalsh(gram)[[0, -1]], hashes.sort().values.diff()]

    def probe(self) -> None:
        self.results.clear()
        shape = self.samples, *self.layout["input"]
        if self.tables:
            batch = torch.randint(next(iter(self.tables.values())), shape)
        else:
            batch = self.fastest(torch.randn(shape)).requires_grad_(len(shape) == 3)
        output = self.run(self.layout["layers"], batch)
        self.results.append((output.detach().logsumexp(-1) - output.detach().mean(-1)).mean())
        wanted = [*self.weights.values(), *[batch] * batch.requires_grad]
        gradients = torch.autograd.grad(output, wanted, torch.randn_like(output))
        for (name, values), gradient in zip(self.weights.items(), gradients, strict=False):
            self.measure_parameter(name, values.detach(), gradient)


def example(name: str) -> Json:
    layout: Json = json.loads((ROOT / f"examples/{name}.json").read_bytes())
    return layout


def compare(title: str, layout: Json, samples: int, rounds: int = 7, goal: int = 1) -> None:
    torch.set_num_threads(CORES)
    ours, peer = f"{title}, {samples} samples", "PyTorch, channels last"
    # PyTorch's threads spin for some milliseconds after a call, which would slow the next turn.
    rest = partial(time.sleep, 0.03)
    contenders = {
        ours: timed(1, partial(seedbed.probe, layout, batch_size=samples), before=rest),
        peer: timed(1, Peer(layout, samples).probe, before=rest),
    }
    in_turns("/s", contenders, rounds).report(ours, peer, goal)


def probe() -> None:
    """Probes a second, beside the same statistics in PyTorch, whose weights are already made"""
    compare("mlp.json", example("mlp"), 256)
    compare("ten 1000-wide layers", DEEP_MLP, 256)
    compare("cnn.json", example("cnn"), 256)
    compare("resnet50.json", example("resnet50"), 16, rounds=3)


def probe_sequences() -> None:
    """Probes a second of recurrent layers and attention, beside the same in PyTorch"""
    for kind in ("lstm", "gru"):
        small, large = {"type": kind, "out": 128}, {"type": kind, "out": 512, "num_layers": 2}
        compare(f"{kind} 128, 100 steps", one_layer(small, 100, 64), 256, goal=2)
        compare(f"{kind} 2 x 512, 35 steps", one_layer(large, 35, 256), 64, rounds=21, goal=2)
    for width, heads, length in ((128, 4, 64), (512, 8, 256)):
        layout = one_layer({"type": "attention", "heads": heads}, length, width)
        compare(f"attention {width}, {length} long", layout, 2**14 // length, goal=2)
    compare("lstm.json", example("lstm"), 32, goal=2)
    compare("transformer.json", example("transformer"), 256, goal=2)
