"""The probe beside PyTorch's own modules and autograd, on the same weights and batch."""

import math
import random
from dataclasses import dataclass, field

import numpy as np
import probe_checks as checks
import pytest
import safetensors.torch
import torch
from harness import EXAMPLES, generate, normal, read_json, repeat, residual, uniform
from layer_checks import POINTWISE, describe, layer_of
from probe_checks import near, noise, probe
from test_layers_torch import real_layer
from torch import nn

MATRIX_TYPES = ("linear", "conv", "conv_transpose", "rnn", "gru", "lstm", "attention")


@dataclass
class Row:
    layer: dict
    output: torch.Tensor
    unit_axis: int
    parameters: dict = field(default_factory=dict)
    sequence: tuple = ()  # a recurrent layer's input and output
    saturated: np.ndarray | None = None  # which of its gates or queries are


class Model:
    """Runs a layout through torch.nn in f64, and keeps each layer's output."""

    def __init__(self, layout, mode, seed):
        file = safetensors.torch.load(generate(layout, seed=seed))
        self.weights = {
            name: each.double().requires_grad_(not name.endswith(("_mean", "_var", "_tracked")))
            for name, each in file.items()
        }
        self.is_training, self.seed = mode == "train", seed
        self.rows = []
        self.is_image = self.is_tokens = False

    def run(self, layers, x, prefix=""):
        for layer in layers:
            name = prefix + layer.get("name", "")
            inner = f"{name}." if "name" in layer else prefix
            if layer["type"] == "repeat":
                start = layer.get("start", 0)
                for index in range(start, start + layer["count"]):
                    x = self.run(layer["layers"], x, f"{inner}{index}.")
            elif layer["type"] == "residual":
                branch = self.run(layer["layers"], x, inner)
                x = self.keep(Row(layer, branch + self.run(layer.get("shortcut", []), x, inner), 0))
            else:
                x = self.keep(self.apply(layer, name, x))
        return x

    def keep(self, row):
        row.output = row.output.clone()  # so that it has a gradient of its own
        row.output.retain_grad()
        self.rows.append(row)
        return row.output

    def module(self, layer, x):
        kind = layer["type"]
        if kind in ("layer_norm", "rms_norm"):
            layer = {"in": x.shape[-1]} | layer
        is_flat = kind == "batch_norm" and x.ndim == 2  # which BatchNorm1d takes too
        module = real_layer(layer, [*x.shape[1:], 1] if is_flat else x.shape[1:])
        settings = {
            "rms_norm": ("eps", torch.finfo(torch.float32).eps),
            "leaky_relu": ("negative_slope", layer.get("slope", 0.01)),
            "gelu": ("approximate", "tanh" if layer.get("approximate") else "none"),
            "softmax": ("dim", 1 if self.is_image else -1),
            "rnn": ("mode", f"RNN_{layer.get('nonlinearity', 'tanh').upper()}"),
        }
        if kind in settings:
            setattr(module, *settings[kind])
        if "eps" in layer:
            module.eps = layer["eps"]
        return module.train(self.is_training)

    def apply(self, layer, name, x):
        kind = layer["type"]
        if kind == "dropout":
            rate = layer.get("rate", 0.5)
            draws = noise(f"probe.dropout.{len(self.rows)}", x.shape, self.seed, is_uniform=True)
            mask = torch.tensor(draws >= np.float32(rate)) / (1 - rate)
            return Row(layer, x * mask if self.is_training else x, 0)
        if kind == "tokens":
            self.is_image, self.is_tokens = False, True
            return Row(layer, x.flatten(2).transpose(1, 2), -1)
        turns = self.is_tokens and x.ndim > 2 and kind.endswith(("pool", "conv", "batch_norm"))
        x = x.movedim(-1, 1) if turns else x
        module = self.module(layer, x)
        state = {key: self.weights.get(f"{name}.{key}") for key in module.state_dict()}
        if "tie" in layer:
            state["weight"] = self.weights[layer["tie"]]
        learned = {f"{name}.{key}": state[key] for key, _ in module.named_parameters()}
        row = Row(layer, x, 0, learned)
        if kind == "embedding" and self.rows:
            places = torch.arange(x.shape[1]) * (layer["in"] >= x.shape[1])
            row.output = x + torch.func.functional_call(module, state, places)
        elif kind == "attention":
            options = {"average_attn_weights": False}
            row.output, chances = torch.func.functional_call(module, state, (x, x, x), options)
            row.saturated = (chances.amax(-1) > 0.99).numpy()
        elif kind in ("rnn", "gru", "lstm"):
            x = x.clone()
            x.retain_grad()
            steps, last = torch.func.functional_call(module, state, x)
            if kind != "rnn":
                first = torch.cat([v for k, v in state.items() if k.startswith("weight_ih_l0")])
                row.saturated = ((x @ first.T).abs() > 2 * math.atanh(0.99)).numpy()
            last = (
                (last[0] if kind == "lstm" else last)[-1 - module.bidirectional :]
                .transpose(0, 1)
                .flatten(1)
            )
            row.output, row.sequence = steps if layer.get("sequence", True) else last, (x, steps)
        else:
            row.output = torch.func.functional_call(module, state, x)
        row.output = row.output.movedim(1, -1) if turns else row.output
        self.is_tokens |= kind == "embedding"
        self.is_image = (self.is_image or "kernel" in layer) and row.output.ndim > 2
        row.unit_axis = 1 if self.is_image and not self.is_tokens else -1
        return row


def matrix_of(layer, weight):
    """With a row for each output unit."""
    if layer["type"] == "conv_transpose":
        groups = layer.get("groups", 1)
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    return (weight.T if layer.get("transposed") else weight.flatten(1)).detach().numpy()


def assert_shares(ours, theirs):
    kind, values = theirs.layer["type"], theirs.output.detach().numpy()
    if kind == "relu":
        units = np.moveaxis(values, theirs.unit_axis, 0)
        assert ours["units"] == len(units)
        assert ours["dead"] == near(1 - units.reshape(len(units), -1).any(1).mean())
    if theirs.saturated is not None:
        checks.assert_share(ours["saturated"], theirs.saturated, kind)
    elif kind == "tanh" or (kind == "rnn" and "nonlinearity" not in theirs.layer):
        checks.assert_share(ours["saturated"], abs(values) > 0.99, kind)
    elif kind == "sigmoid":
        checks.assert_share(ours["saturated"], abs(values - 0.5) > 0.495, kind)
    elif kind == "softmax":
        checks.assert_share(ours["saturated"], values.max(theirs.unit_axis) > 0.99, kind)
    else:
        assert ours["saturated"] is None


def assert_row(ours, theirs):
    assert ours["type"] == theirs.layer["type"]
    gradient = theirs.output.grad.numpy()
    checks.assert_activations(ours, theirs.output.detach().numpy())
    checks.assert_spread(ours, "gradient", gradient)
    assert_shares(ours, theirs)
    assert [each["name"] for each in ours["parameters"]] == list(theirs.parameters)
    for row, values in zip(ours["parameters"], theirs.parameters.values(), strict=True):
        floor = 1e-5 * np.linalg.norm(gradient.ravel())
        checks.assert_parameter(row, values.detach().numpy(), values.grad.numpy(), floor)
        if ours["type"] in MATRIX_TYPES and values.ndim > 1:
            checks.assert_matrix(row, matrix_of(theirs.layer, values))
    if theirs.sequence:
        inputs, outputs = theirs.sequence
        assert ours["steps"] == [
            {"activation_std": near(y.std()), "gradient_std": near(dx.std())}
            for y, dx in zip(
                outputs.detach().numpy().swapaxes(0, 1),
                inputs.grad.numpy().swapaxes(0, 1),
                strict=True,
            )
        ]


def assert_agrees(layout, mode="train", samples=6, seed=3, batch=None):
    report = probe(layout, batch, mode=mode, batch_size=samples, seed=seed)
    model = Model(layout, mode, seed)
    x = torch.tensor(checks.default_batch(layout, samples, seed) if batch is None else batch)
    output = model.run(layout["layers"], x.requires_grad_(x.is_floating_point()))
    output.backward(torch.tensor(noise("probe.gradient", output.shape, seed)))
    for ours, theirs in zip(report["layers"], model.rows, strict=True):
        assert_row(ours, theirs)
    last = report["layers"][-1]
    if last["loss"] is not None and last["type"] == "linear":
        assert last["classes"] == output.shape[-1]
        assert last["loss"] == near(-output.detach().log_softmax(-1).mean())
    return report


def named(name, kind, outputs=None, **options):
    return {"name": name} | layer_of(kind, None, outputs, **options)


def norm(kind, **options):
    """With numbers that all differ, so that a mix-up shows."""
    if options.get("affine", kind != "instance_norm"):
        options["init"] = uniform(0.5, 1.5)
        if options.get("bias", kind != "rms_norm"):
            options["bias_init"] = normal(0.3)
    return layer_of(kind, **options)


VECTOR, SEQUENCE, IMAGE, VOLUME = [12], [7, 12], [12, 9, 8], [4, 5, 6, 7]
SLOPES = uniform(-0.5, 0.5)

CASES = [
    (VECTOR, layer_of("linear", None, 20)),
    (SEQUENCE, layer_of("linear", None, 5, bias=False)),
    (VECTOR, layer_of("linear", None, 20, transposed=True)),
    (IMAGE, layer_of("linear", 8, 5)),
    ([600], layer_of("linear", None, 530)),
    *[(VECTOR, layer_of("linear", None, 20, dtype=each)) for each in ("f16", "bf16", "f64")],
    ([12, 20], layer_of("conv", None, 5, kernel=[4], stride=3, padding=2)),
    (IMAGE, layer_of("conv", None, 7, kernel=[3, 2], padding=[1, 0])),
    (IMAGE, layer_of("conv", None, 7, kernel=[4, 2], padding="same", dilation=[1, 3])),
    (IMAGE, layer_of("conv", None, 9, kernel=3, groups=3, stride=[2, 1], dilation=2, padding=2)),
    (IMAGE, layer_of("conv", None, 12, kernel=3, groups=12, stride=2, padding=1)),
    (IMAGE, layer_of("conv", None, 24, kernel=3, groups=12)),
    (IMAGE, layer_of("conv", None, 6, kernel=1, groups=2)),
    (IMAGE, layer_of("conv", None, 6, kernel=1, stride=2)),
    ([3, 30, 30], layer_of("conv", None, 300, kernel=3, padding=1)),
    (VOLUME, layer_of("conv", None, 6, kernel=[2, 3, 2], stride=[1, 2, 3], padding=1)),
    ([12, 20], layer_of("conv_transpose", None, 5, kernel=[4], stride=3, padding=2)),
    (IMAGE, layer_of("conv_transpose", None, 9, kernel=3, groups=3, stride=2, output_padding=1)),
    (IMAGE, layer_of("conv_transpose", None, 12, kernel=[3, 2], groups=12, dilation=2)),
    (IMAGE, layer_of("conv_transpose", None, 5, kernel=1)),
    (IMAGE, layer_of("conv_transpose", None, 5, kernel=1, bias=False)),
    (VOLUME, layer_of("conv_transpose", None, 3, kernel=[2, 3, 2], stride=[3, 2, 1], padding=1)),
    (SEQUENCE, layer_of("rnn", None, 9, init=normal(0.7))),
    (SEQUENCE, layer_of("rnn", None, 9, nonlinearity="relu", bias=False, sequence=False)),
    (SEQUENCE, layer_of("rnn", None, 9, num_layers=3, bidirectional=True)),
    (SEQUENCE, layer_of("rnn", None, 9, num_layers=2, bidirectional=True, sequence=False)),
    *[
        (sample, layer_of(kind, None, units, **options))
        for kind in ("gru", "lstm")
        for sample, units, options in [
            (SEQUENCE, 9, {"init": normal(1), "recurrent_init": "orthogonal"}),
            (SEQUENCE, 1, {"bidirectional": True}),
            (SEQUENCE, 9, {"bias": False, "sequence": False}),
            (SEQUENCE, 9, {"num_layers": 3, "bidirectional": True, "bias_init": normal(1)}),
            ([4, 5], 300, {"num_layers": 2, "bidirectional": True, "sequence": False}),
        ]
    ],
    (SEQUENCE, layer_of("attention", heads=3, bias_init=normal(1))),
    (SEQUENCE, layer_of("attention", heads=1, bias=False, init=normal(1))),
    (SEQUENCE, layer_of("attention", heads=12)),
    ([600, 8], layer_of("attention", heads=2, init=normal(0.7))),
    *[
        (sample, layer_of(kind, **options))
        for kind in ("max_pool", "avg_pool")
        for sample, options in [
            ([12, 20], {"kernel": [3]}),
            (IMAGE, {"kernel": [3, 2], "stride": [2, 1], "padding": 1}),
            (VOLUME, {"kernel": [2, 3, 2]}),
        ]
    ],
    *[(IMAGE, layer_of(kind)) for kind in ("global_max_pool", "global_avg_pool", "flatten")],
    (IMAGE, layer_of("tokens")),
    (IMAGE, layer_of("prelu")),
    (IMAGE, layer_of("prelu", 12, init=SLOPES)),
    (SEQUENCE, norm("layer_norm", eps=0.1)),
    (IMAGE, norm("layer_norm", **{"in": [9, 8]}, bias=False)),
    (SEQUENCE, norm("layer_norm", affine=False)),
    (SEQUENCE, norm("rms_norm")),
    (IMAGE, norm("rms_norm", **{"in": IMAGE})),
    (IMAGE, norm("group_norm", groups=3)),
    (VECTOR, norm("group_norm", groups=2, affine=False)),
    (IMAGE, norm("instance_norm")),
]

# Those that work another way in training.
MODAL_CASES = [
    (VECTOR, norm("batch_norm")),
    (IMAGE, norm("batch_norm", eps=0.1)),
    ([3, 70, 70], norm("batch_norm")),
    (VOLUME, norm("batch_norm", affine=False, running_stats=False)),
    (IMAGE, norm("instance_norm", affine=True, running_stats=True)),
    (SEQUENCE, layer_of("dropout")),
    (IMAGE, layer_of("dropout", rate=0.2)),
]


def alone(sample, layer):
    """The identity's row has the gradient at the layer's input."""
    layout = {"input": sample, "layers": [{"type": "identity"}, {"name": "it", **layer}]}
    if layer.get("running_stats", layer["type"] == "batch_norm"):
        layout["rules"] = [{"match": "*.running_*", "init": uniform(0.5, 2)}]
    return layout


@pytest.mark.parametrize(("sample", "layer"), CASES, ids=describe)
def test_a_layer(sample, layer):
    assert_agrees(alone(sample, layer))


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize(("sample", "layer"), MODAL_CASES, ids=describe)
def test_a_layer_in_each_mode(sample, layer, mode):
    assert_agrees(alone(sample, layer), mode)


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_the_other_norms_in_each_mode(mode):
    kinds = [("layer_norm", {}), ("rms_norm", {}), ("group_norm", {"groups": 4})]
    layers = [{"name": kind} | norm(kind, **options) for kind, options in kinds]
    assert_agrees({"input": IMAGE, "layers": layers}, mode)


@pytest.mark.parametrize(
    "layer",
    [
        *map(layer_of, POINTWISE),
        layer_of("leaky_relu", slope=-0.4),
        layer_of("gelu", approximate=True),
    ],
    ids=describe,
)
def test_an_activation_of_an_image_and_of_a_sequence(layer):
    wide = {"init": normal(1), "bias_init": normal(10)}  # so that some saturate, and some die
    conv, linear = named("conv", "conv", 16, kernel=1, **wide), named("fc", "linear", 16, **wide)
    assert_agrees({"input": [12, 2, 3], "layers": [conv, layer]})
    assert_agrees({"input": SEQUENCE, "layers": [linear, layer]})


def test_a_language_model_with_positions_and_a_tied_head():
    embeddings = [
        named("words", "embedding", 16, **{"in": 11}, padding_idx=2),
        named("places", "embedding", 16, **{"in": 9}),
        named("segments", "embedding", 16, **{"in": 2}),
    ]
    mix = [named("conv", "conv", 16, kernel=3, padding=1), named("bn", "batch_norm")]
    head = named("head", "linear", 11, tie="words.weight")
    layout = {"input": [7], "layers": [*embeddings, *mix, named("rnn", "rnn", 16), head]}
    assert assert_agrees(layout, samples=70)["batch_std"] is None
    assert_agrees(layout, batch=np.random.default_rng(1).integers(11, size=(6, 7)))


@pytest.mark.parametrize("is_pre_norm", [True, False])
def test_residual_blocks(is_pre_norm):
    ln = {"name": "ln"} | norm("layer_norm")
    mlp = [named("up", "linear", 30), {"type": "gelu"}, named("down", "linear", 12)]
    block = [residual(ln, *mlp)] if is_pre_norm else [residual(*mlp), ln]
    rows = assert_agrees({"input": SEQUENCE, "layers": [repeat("h", 3, *block)]})["layers"]
    total = next(index for index, row in enumerate(rows) if row["name"].startswith("h.1.residual"))
    assert rows[total]["name"] == f"h.1.residual#{total}"
    assert rows[total]["source"] == 4
    assert [row["name"] for row in rows if row["ends_branch"]] == [f"h.{i}.down" for i in range(3)]
    assert sum(row["in_branch"] for row in rows) == 3 * (3 + is_pre_norm)


@pytest.mark.parametrize(
    ("example", "samples"), [("mlp", 256), ("cnn", 8), ("lstm", 2), ("transformer", 4)]
)
def test_an_example(example, samples):
    report = assert_agrees(read_json(EXAMPLES / f"{example}.json"), samples=samples)
    assert report["batch_std"] in (None, pytest.approx(1, abs=0.02))


@pytest.mark.parametrize("kind", ["rnn", "gru", "lstm"])
def test_more_samples_than_a_recurrent_tile_has(kind):
    assert_agrees(alone([3, 4], layer_of(kind, None, 5, bidirectional=True)), samples=300)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_a_recurrent_product_that_is_cut_into_columns(kind):
    assert_agrees(alone([3, 4], layer_of(kind, None, 430, bidirectional=True)), samples=3)


def test_the_first_blocks_of_resnet50():
    layout = read_json(EXAMPLES / "resnet50.json") | {"input": [3, 48, 48]}
    layout["layers"] = [*layout["layers"][:9], *layout["layers"][-2:]]
    assert_agrees(layout, "eval", samples=2)


def random_layers(rng, shape, names, depth=0):
    """Some layers that keep the shape of an image."""
    channels, layers = shape[0], []
    divisors = [each for each in range(1, channels + 1) if channels % each == 0]
    for _ in range(rng.randint(1, 3)):
        kernel, dilation = rng.choice([1, 3]), rng.randint(1, 2)
        window = {"kernel": kernel, "dilation": dilation, "padding": dilation * (kernel // 2)}
        conv = {"groups": rng.choice(divisors), "init": "kaiming_normal", **window}
        choices = [
            layer_of("conv", None, channels, **conv),
            layer_of("conv_transpose", None, channels, **conv),
            layer_of("linear", shape[-1], shape[-1]),
            layer_of(rng.choice(POINTWISE[:-1])),
            layer_of("prelu", channels, init=SLOPES),
            layer_of("dropout", rate=0.1),
            layer_of(rng.choice(["max_pool", "avg_pool"]), kernel=3, stride=1, padding=1),
            norm(rng.choice(["batch_norm", "instance_norm"]), eps=0.01),
            norm(rng.choice(["layer_norm", "rms_norm"]), **{"in": shape[rng.randint(0, 1) :]}),
            norm("group_norm", groups=rng.choice(divisors), eps=0.01),
        ]
        layer = rng.choice(choices)
        if depth < 2 and rng.random() < 0.3:
            layer = residual(*random_layers(rng, shape, names, depth + 1))
            if rng.random() < 0.5:
                layer["shortcut"] = random_layers(rng, shape, names, depth + 1)
        layers.append(layer | {"name": f"n{next(names)}"})
    return layers


@pytest.mark.parametrize("seed", range(40))
def test_a_random_network(seed):
    rng, names = random.Random(seed), iter(range(10**6))
    shape = [rng.choice([2, 6, 8]), *(rng.randint(4, 7) for _ in range(rng.randint(1, 2)))]
    body = [layer for _ in range(2) for layer in random_layers(rng, shape, names)]
    stem = named("stem", "conv", shape[0], kernel=1)
    end = [layer_of(rng.choice(["flatten", "tokens", "global_max_pool"])), named("fc", "linear", 5)]
    layout = {"input": [3, *shape[1:]], "layers": [stem, *body, *end]}
    assert_agrees(layout, rng.choice(["train", "eval"]), rng.randint(2, 9), seed)


def test_the_shares_that_f16_would_lose():
    spread = {"type": "log_uniform", "low": 1e-12, "high": 1e8}
    layers = [{"type": "identity"}, named("scale", "rms_norm", init=spread)]
    layout = {"input": [3000], "layers": layers}
    first, second = probe(layout, batch_size=4)["layers"]
    model = Model(layout, "train", 0)
    output = model.run(layers, torch.tensor(checks.default_batch(layout, 4), requires_grad=True))
    output.backward(torch.tensor(noise("probe.gradient", output.shape)))
    cases = [
        (second, "activation", output.detach()),
        (first, "gradient", model.rows[0].output.grad),
    ]
    for row, kind, values in cases:
        assert row[f"{kind}_f16_overflow"] > 0.1
        checks.assert_share(row[f"{kind}_f16_overflow"], values.half().isinf().numpy(), kind)
        checks.assert_share(row[f"{kind}_f16_flush"], (values.half() == 0).numpy(), kind)
    assert second["activation_f16_flush"] > 0.1


def test_an_explosion_is_measured_for_as_long_as_f32_holds_it():
    def stack(count):
        fc = named("fc", "linear", 100, init=normal(10), bias=False)
        return {"input": [100], "layers": [repeat("h", count, fc, {"type": "relu"})]}

    assert assert_agrees(stack(18))["layers"][-1]["activation_std"] > 1e30
    report = probe(stack(60))
    stds = [row["activation_std"] for row in report["layers"]]
    assert all(math.isfinite(std) for std in stds[:36])
    assert stds[-1] is None
    assert report["layers"][-2]["activation_nonfinite"] == 1
    assert report["layers"][-2]["parameters"][0]["singular_max"] > 100
    assert "exploding" in [finding["code"] for finding in report["findings"]]


def test_matlab_is_pytorch_with_other_axes():
    layers = [
        named("a", "conv", 6, kernel=[3, 2], padding=1, bias_init=normal()),
        named("b", "conv", 9, kernel=[2, 3], groups=3, bias_init=normal()),
        named("c", "conv_transpose", 4, kernel=[3, 2], stride=2, bias=False),
        named("d", "layer_norm", init=uniform(0.5, 1.5)),
        named("e", "linear", 5, bias=False),
    ]
    layout = {"framework": "matlab", "input": [5, 6, 2], "layers": layers}
    w = {
        k: v.double().requires_grad_() for k, v in safetensors.torch.load(generate(layout)).items()
    }
    f = nn.functional
    x = torch.tensor(checks.default_batch(layout, 4)).movedim(-1, 1)
    a = f.conv2d(x, w["a.Weights"].permute(3, 2, 0, 1), w["a.Bias"].flatten(), padding=1)
    grouped = w["b.Weights"].permute(4, 3, 2, 0, 1).flatten(0, 1)
    b = f.conv2d(a, grouped, w["b.Bias"][0, 0].T.flatten(), groups=3)
    c = f.conv_transpose2d(b, w["c.Weights"].permute(3, 2, 0, 1), stride=2)
    d = f.group_norm(c, 1, w["d.Scale"].flatten(), w["d.Offset"].flatten())
    e = f.linear(d.transpose(2, 3).flatten(1), w["e.Weights"])
    e.backward(torch.tensor(noise("probe.gradient", e.shape)))
    for row, values in zip(probe(layout, batch_size=4)["layers"], [a, b, c, d, e], strict=True):
        checks.assert_activations(row, values.detach().numpy())
        for ours in row["parameters"]:
            theirs = w[ours["name"]]
            checks.assert_parameter(ours, theirs.detach().numpy(), theirs.grad.numpy())


@pytest.mark.parametrize(("kind", "ways"), [("gru", 1), ("lstm", 1), ("lstm", 2)])
def test_matlabs_cells_are_pytorchs_with_one_bias(kind, ways):
    cell = named("it", kind, 5, bidirectional=ways == 2, bias_init=normal())
    layout = {"framework": "matlab", "input": SEQUENCE, "layers": [cell]}
    weights = {k: v.requires_grad_() for k, v in safetensors.torch.load(generate(layout)).items()}
    state = {}
    for way, end in enumerate(["l0", "l0_reverse"][:ways]):
        for name, ours in {"weight_ih": "InputWeights", "weight_hh": "RecurrentWeights"}.items():
            state[f"{name}_{end}"] = weights[f"it.{ours}"].chunk(ways)[way]
        state[f"bias_ih_{end}"] = weights["it.Bias"].flatten().chunk(ways)[way]
        state[f"bias_hh_{end}"] = torch.zeros_like(state[f"bias_ih_{end}"])
    x = torch.tensor(checks.default_batch(layout, 4)).float()
    output = torch.func.functional_call(real_layer(cell, SEQUENCE), state, x)[0]
    output.backward(torch.tensor(noise("probe.gradient", output.shape)).float())

    (row,) = probe(layout, batch_size=4)["layers"]

    checks.assert_activations(row, output.detach().double().numpy())
    for ours in row["parameters"]:
        theirs = weights[ours["name"]]
        checks.assert_parameter(ours, theirs.detach().double().numpy(), theirs.grad.numpy())
