"""The probe and calibration by hooks."""

import copy
import math
import random
from collections import OrderedDict

import numpy as np
import probe_checks as checks
import pytest
import torch
import torchvision
import transformers
from harness import EXAMPLES, layout_of, normal, read_json, repeat, residual, tensor
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import seedbed
import seedbed.torch
from seedbed.torch import calibrate, probe

SMALL = {
    "vocab_size": 300,
    "hidden_size": 96,
    "intermediate_size": 192,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "pad_token_id": 0,
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def named(**modules):
    return nn.Sequential(OrderedDict(modules))


class Model(nn.Module):
    """Some modules, and a function of the model and its arguments."""

    def __init__(self, forward, **members):
        super().__init__()
        self.run = forward
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.run(self, *args, **kwargs)


def mlp(std=None, activation=nn.ReLU, depth=6, width=64):
    model = nn.Sequential()
    for _ in range(depth):
        model.extend([nn.Linear(width, width), activation()])
        nn.init.normal_(model[-2].weight, std=std or (2 / width) ** 0.5)
    return model


def transformer(kind, auto=transformers.AutoModelForCausalLM, **config):
    return auto.from_config(transformers.AutoConfig.for_model(kind, **SMALL | config))


def tokens(count=12):
    ids = torch.randint(3, SMALL["vocab_size"], (4, count))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def found(model, batch, **options):
    findings = probe(model, batch, singular_values=False, **options).findings
    return [(each["code"], each["layer"]) for each in findings]


def rows_of(model, batch, **options):
    return {row["name"]: row for row in probe(model, batch, **options).layers}


# The same numbers as the probe of a layout


def assert_close(ours, theirs, where="report", size=0):
    """`size` is that of a row's numbers, beside which those that cancel are only rounding."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), where
        size = theirs.get("gradient_std") or size
        for key in theirs.keys() - {"name", "origin", "cause", "change"}:
            assert_close(ours[key], theirs[key], f"{where}.{key}", size)
    elif where.endswith("counts"):
        assert np.abs(np.subtract(ours, theirs)).sum() <= 4 + sum(theirs) / 1000, where
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), where
        for i, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_close(*pair, f"{where}[{i}]", size)
    elif theirs is None or isinstance(theirs, bool | str):
        assert ours == theirs, where
    else:
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5 + 1e-3 * size), where


def assert_agrees(layout, model, mode="train"):
    seedbed.torch.init_(model, layout, 3)
    batch = torch.randn(16, *layout["input"])
    options = {"seed": 3, "mode": mode}
    assert_close(probe(model, batch, **options), seedbed.probe(layout, batch.numpy(), **options))


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_hooks_agree_on_a_residual_convolutional_network(mode):
    def conv(name, out, **more):
        return {"name": name, "type": "conv", "out": out, "kernel": 3, "padding": 1, **more}

    def forward(model, x):
        return model.bn(model.b(model.a(x).relu_())) + model.short(x)

    branch = conv("a", 8, groups=2), {"type": "relu"}, conv("b", 12, bias=False)
    layers = [
        conv("stem", 8, init=normal(1)),
        {"type": "tanh"},
        residual(*branch, {"name": "bn", "type": "batch_norm"}, name="block")
        | {"shortcut": [conv("short", 12)]},
        {"type": "max_pool", "kernel": 2},
        {"name": "up", "type": "conv_transpose", "out": 6, "kernel": 2, "groups": 2},
        {"type": "flatten"},
        {"name": "head", "type": "linear", "out": 5},
        {"type": "sigmoid"},
    ]
    block = Model(
        forward,
        a=nn.Conv2d(8, 8, 3, padding=1, groups=2),
        b=nn.Conv2d(8, 12, 3, padding=1, bias=False),
        bn=nn.BatchNorm2d(12),
        short=nn.Conv2d(8, 12, 3, padding=1),
    )
    model = named(
        stem=nn.Conv2d(3, 8, 3, padding=1),
        tanh=nn.Tanh(),
        block=block,
        pool=nn.MaxPool2d(2),
        up=nn.ConvTranspose2d(12, 6, 2, groups=2),
        flatten=nn.Flatten(),
        head=nn.Linear(150, 5),
        sigmoid=nn.Sigmoid(),
    )
    assert_agrees({"input": [3, 8, 8], "layers": layers}, model, mode)


def test_hooks_agree_on_an_rnn_and_pre_norm_blocks():
    def forward(model, x):
        x = model.rnn(x)[0]
        for block in model.h:
            x = x + block(x)
        return x.softmax(-1)

    up, down = ({"name": n, "type": "linear", "out": o} for n, o in (("up", 20), ("down", 12)))
    block = residual({"name": "ln", "type": "layer_norm"}, up, {"type": "relu"}, down)
    layers = [{"name": "rnn", "type": "rnn", "out": 12}, repeat("h", 2, block), {"type": "softmax"}]
    blocks = [
        named(ln=nn.LayerNorm(12), up=nn.Linear(12, 20), act=nn.ReLU(True), down=nn.Linear(20, 12))
        for _ in range(2)
    ]
    model = Model(forward, rnn=nn.RNN(6, 12, batch_first=True), h=nn.ModuleList(blocks))
    assert_agrees({"input": [7, 6], "layers": layers}, model)


# Sound models


@pytest.mark.parametrize("kind", ["gpt2", "llama", "gemma2", "gpt_neox", "bloom", "mamba"])
def test_language_models_have_no_findings(kind):
    assert found(transformer(kind, num_key_value_heads=2), tokens()) == []


@pytest.mark.parametrize("kind", ["bert", "roberta", "albert"])
def test_encoders_have_no_findings(kind):
    model = transformer(kind, transformers.AutoModelForSequenceClassification)
    assert found(model, tokens() | {"labels": torch.tensor([0, 1, 1, 0])}) == []


def test_an_output_of_several_blocks_is_measured_whole():
    model, x = nn.Sequential(nn.Linear(4, 3001), nn.Tanh()), 3 * torch.randn(101, 4)
    first, last = probe(model, x).layers
    logits = model(x).detach().double()
    checks.assert_activations(first, model[0](x).detach().double().numpy())
    checks.assert_share(last["saturated"], (logits.abs() > 0.99).numpy(), "tanh")
    assert last["loss"] == pytest.approx((logits.logsumexp(1) - logits.mean(1)).mean().item())


@pytest.mark.parametrize("kind", ["t5", "mt5"])
def test_t5_scales_its_logits_down_and_mt5_really_does_not(kind):
    model = transformer(kind, transformers.AutoModelForSeq2SeqLM, decoder_start_token_id=0)
    batch = tokens() | {"labels": tokens()["input_ids"]}
    times_guessing = model(**batch).loss.item() / math.log(SMALL["vocab_size"])
    assert times_guessing > 3 if kind == "mt5" else times_guessing < 2
    assert found(model, batch) == [("logits", "lm_head")] * (kind == "mt5")


def test_an_encoder_and_decoder_have_no_findings():
    sizes = {"decoder_layers": 2, "decoder_attention_heads": 4, "num_hidden_layers": 2}
    sizes |= {"encoder_ffn_dim": 192, "decoder_ffn_dim": 192}
    model = transformer("bart", transformers.AutoModelForSeq2SeqLM, **sizes)
    assert found(model, tokens()) == []


@pytest.mark.parametrize(
    "build",
    [
        lambda: torchvision.models.resnet18(zero_init_residual=True),
        torchvision.models.resnet50,
        torchvision.models.efficientnet_b0,
        torchvision.models.squeezenet1_1,
        lambda: torchvision.models.VisionTransformer(64, 16, 12, 3, 96, 384),
    ],
    ids=["resnet18, zeroed", "resnet50", "efficientnet", "squeezenet", "vit"],
)
def test_vision_models_have_no_findings(build):
    assert found(build(), torch.randn(4, 3, 64, 64)) == []


def test_the_gpt2_example_has_no_findings():
    with torch.device("meta"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    seedbed.torch.init_(model, EXAMPLES / "gpt2.json")
    assert found(model, tokens()) == []


@pytest.mark.parametrize("example", ["llama-3-8b", "llama-3-70b"])
def test_the_llama_examples_have_no_findings_when_narrowed(example):
    text = (EXAMPLES / f"{example}.json").read_text()
    for size, narrow in {128256: 300, 4096: 96, 8192: 96, 1024: 48, 14336: 192, 28672: 192}.items():
        text = text.replace(f" {size}", f" {narrow}")
    depth = read_json(EXAMPLES / f"{example}.json")["layers"][1]["count"]
    model = transformer("llama", num_hidden_layers=depth, num_key_value_heads=2).bfloat16()
    seedbed.torch.init_(model, text, skip="model.rotary_emb")
    assert found(model, tokens()) == []


def test_the_lstm_example_has_no_findings():
    model = Model(
        lambda model, ids: model.decoder(model.lstm(model.embedding(ids))[0]),
        embedding=nn.Embedding(10000, 256, padding_idx=0),
        lstm=nn.LSTM(256, 512, num_layers=2, batch_first=True),
        decoder=nn.Linear(512, 10000),
    )
    seedbed.torch.init_(model, EXAMPLES / "lstm.json")
    assert found(model, torch.randint(10000, (4, 35))) == []


def test_a_gradient_that_enters_at_the_first_step_has_not_exploded():
    lstm = nn.LSTM(32, 8, batch_first=True, bidirectional=True)
    model = Model(lambda model, x: model.lstm(x)[1][0][-1], lstm=lstm)
    assert found(model, torch.randn(4, 40, 32)) == []


def test_equal_samples_are_not_taken_for_a_lost_signal():
    assert found(mlp(), torch.ones(8, 64)) == []


# Bad ones


@pytest.mark.parametrize(
    ("std", "activation", "code"), [(0.01, nn.ReLU, "vanishing"), (1, nn.Tanh, "saturated")]
)
def test_bad_inits_are_found(std, activation, code):
    assert found(mlp(std, activation), torch.randn(32, 64)) == [(code, "0")]


def test_a_real_f16_pass_shows_its_overflow():
    model, batch = mlp(4).half(), torch.randn(32, 64)

    report = probe(model, batch)

    assert report["dtype"] == "f16"
    assert report.layers[-1]["activation_nonfinite"] > 0.5
    assert [each["code"] for each in report.findings] == ["exploding", "overflow"]
    assert "NaN or infinite in f16" in report.findings[1]["cause"]
    assert probe(model.bfloat16(), batch).layers[-1]["activation_nonfinite"] == 0


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_attention_that_is_all_on_one_token_is_saturated(attention):
    model = transformer("llama")
    model.set_attn_implementation(attention)
    assert found(model, tokens(2)) == []  # though the first token has only itself to attend to

    for projection in ("q_proj", "k_proj"):
        nn.init.normal_(model.get_parameter(f"model.layers.2.self_attn.{projection}.weight"))

    assert found(model, tokens()) == [("saturated", "model.layers.2.self_attn.q_proj")]


def test_an_init_that_reaches_the_norms_too_is_found():
    model = transformer("llama")
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.02)
    assert found(model, tokens()) == [("norm_scale", "model.norm")]


@pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU])
def test_gates_saturate(cell):
    model, batch = named(cell=cell(64, 32)), torch.randn(9, 4, 64)
    assert found(model, batch) == []
    nn.init.normal_(model.cell.weight_ih_l0, std=3)
    assert found(model, batch) == [("saturated", "cell")]


def test_a_model_of_functions_and_bare_parameters_has_rows():
    model = Model(
        lambda model, x: functional.relu(functional.linear(x, model.w, model.b)),
        w=nn.Parameter(torch.randn(32, 8)),
        b=nn.Parameter(torch.full((32,), -50.0)),
    )
    assert list(rows_of(model, torch.randn(16, 8))) == ["w", "relu#1"]
    assert found(model, torch.randn(16, 8)) == [("dead", "w")]


def test_products_with_parameters_are_layers():
    def forward(model, x):
        return ((x @ model.a).tanh() @ model.b.T).tanh() @ model.c

    shapes = {"a": (8, 32), "b": (16, 32), "c": (16, 4)}
    model = Model(forward, **{n: nn.Parameter(torch.randn(s) / 1000) for n, s in shapes.items()})
    rows = rows_of(model, torch.randn(16, 8))

    assert [(rows[n]["fan_in"], rows[n]["fan_out"]) for n in shapes] == [(8, 32), (32, 16), (16, 4)]
    assert found(model, torch.randn(16, 8)) == [("vanishing", "a")]


# Ways to write a model


def test_a_module_that_is_called_twice_has_two_rows():
    model = Model(lambda model, x: model.fc(model.fc(x)), fc=nn.Linear(8, 8))
    first, second = rows_of(model, torch.randn(4, 8)).values()

    assert (first["name"], second["name"], second["source"]) == ("fc", "fc#1", 0)
    assert first["gradient_std"] != second["gradient_std"]


def test_frozen_layers_have_gradients_at_their_outputs_only():
    model, batch = mlp(), torch.randn(8, 64)
    thawed = probe(model, batch).layers

    frozen = probe(model.requires_grad_(False), batch).layers

    assert [row["gradient_std"] for row in frozen] == [row["gradient_std"] for row in thawed]
    assert frozen[0]["parameters"][0]["gradient_norm"] is None
    assert not any(parameter.requires_grad for parameter in model.parameters())


def test_a_batch_may_be_a_tuple_a_dict_or_an_array():
    model = Model(lambda model, x, y=0: {"out": model.fc(x) + y}, fc=nn.Linear(8, 8))
    x = torch.randn(4, 8)
    expected = probe(model, x)

    for batch in ((x, 0), [x], {"x": x, "y": 0}, x.double().numpy()):
        assert probe(model, batch) == expected
    with torch.no_grad():
        assert probe(model, x) == expected
    with torch.inference_mode():
        assert probe(model, x.clone()) == expected


def test_checkpointing_changes_nothing():
    inner, batch = mlp(), torch.randn(8, 4, 64)
    plain = Model(lambda model, x: model.inner(x), inner=inner)
    saving = Model(lambda model, x: checkpoint(model.inner, x, use_reentrant=False), inner=inner)
    assert probe(saving, batch) == probe(plain, batch)


def test_packed_sequences_have_a_row_but_no_steps():
    packed = nn.utils.rnn.pack_sequence([torch.randn(5, 4), torch.randn(3, 4)])
    (row,) = probe(nn.GRU(4, 6), packed).layers
    assert row["steps"] == []
    assert row["gradient_std"] > 0


def state_of(model):
    return (
        {name: each.tolist() for name, each in model.state_dict().items()},
        [None if each.grad is None else each.grad.tolist() for each in model.parameters()],
        [(m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()],
        (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()),
    )


@pytest.mark.parametrize("fails", [False, True])
def test_a_probe_leaves_everything_as_it_was(fails):
    def forward(model, ids, x):
        x.mul_(random.random() + np.random.rand())
        model.calls = model.calls + 1
        y = model.rest(model.table(ids) + x)
        return y[100] if fails else y

    rest = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 8)).eval()
    model = Model(forward, table=nn.Embedding(9, 8, max_norm=1), rest=rest)
    model.register_buffer("calls", torch.zeros(()))
    rest[2].weight.grad = torch.ones(8, 8)
    batch = torch.randint(9, (20,)), torch.ones(20, 8)
    before = state_of(model)

    if fails:
        with pytest.raises(IndexError):
            probe(model, batch)
    else:
        assert probe(model, batch) == probe(model, batch) != probe(model, batch, seed=1)

    assert state_of(model) == before
    assert batch[1].eq(1).all()


@pytest.mark.parametrize(
    ("model", "batch", "options", "message"),
    [
        (nn.Linear(2, 2, device="meta"), torch.ones(3, 2), {}, "'weight' has no values"),
        (nn.LazyLinear(2), torch.ones(3, 2), {}, "'weight' has no values"),
        (nn.Linear(2, 2), torch.ones(0, 2), {}, "no samples"),
        (nn.Linear(2, 2), "text", {}, "holds no tensor"),
        (nn.Linear(2, 2), torch.ones(3, 2), {"mode": "test"}, "mode"),
        (Model(lambda _, x: x.argmax()), torch.ones(3, 2), {}, "no tensor that has a gradient"),
    ],
)
def test_what_cannot_be_probed_is_refused(model, batch, options, message):
    with pytest.raises(seedbed.Error, match=message):
        probe(model, batch, **options)


# Calibrating


def weighted_stds(model, batch):
    rows = probe(model, batch, singular_values=False).layers
    return [row["activation_std"] for row in rows if row["fan_in"]]


def test_calibrating_rescales_in_place_by_the_scales_that_it_gives():
    model, batch = mlp(0.01, nn.GELU, depth=30), torch.randn(64, 64)
    before, address = copy.deepcopy(model), model[0].weight.data_ptr()

    scales, plan = calibrate(model, batch)

    assert weighted_stds(model, batch) == pytest.approx([1] * 30, abs=0.01)
    assert found(model, batch) == []
    assert (plan, model[0].weight.data_ptr()) == (None, address)
    for name, parameter in model.named_parameters():
        assert torch.equal(parameter, before.get_parameter(name) * scales.get(name, 1))


def test_calibrating_repairs_attention_and_an_f16_overflow():
    model = nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True).half()
    batch = torch.randn(8, 6, 64)
    for parameter in model.parameters():
        if parameter.ndim == 2:
            nn.init.normal_(parameter, std=5000)
    assert "overflow" in dict(found(model, batch))

    calibrate(model, batch)

    assert weighted_stds(model, batch) == pytest.approx([1] * 3, abs=0.01)
    assert found(model, batch) == []


def test_zero_and_frozen_weights_stay_and_tied_ones_are_scaled_once():
    model = mlp(0.01, depth=4)
    model[0].requires_grad_(False)
    model[4].weight = model[2].weight
    nn.init.zeros_(model[6].weight)
    assert list(calibrate(model, torch.randn(32, 64)).scales) == ["2.weight"]


def test_an_embedding_that_is_also_the_head_stays():
    model, batch = transformer("gpt2"), tokens()

    scales = calibrate(model, batch).scales

    assert "transformer.h.0.attn.c_attn.weight" in scales
    assert "transformer.wte.weight" not in scales
    assert found(model, batch) == []


def test_calibrating_under_autocast():
    model, batch = mlp(0.01), torch.randn(32, 64)
    with torch.autocast("cpu", torch.bfloat16):
        calibrate(model, batch)
        assert model[0](batch).std().item() == pytest.approx(1, abs=0.02)
        assert probe(model, batch)["dtype"] == "bf16"


def planned_mlp(seed, dtype=torch.float32):
    model = mlp().to(dtype)
    shapes = {name: list(each.shape) for name, each in model.named_parameters()}
    plan = seedbed.Plan(layout_of(*(tensor(n, shape, normal(0.01)) for n, shape in shapes.items())))
    seedbed.torch.init_(model, plan, seed)
    return model, plan


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_calibrated_plan_gives_the_models_bits(dtype):
    (model, plan), batch = planned_mlp(5, dtype), torch.randn(32, 64)

    calibrated = calibrate(model, batch, plan=plan, seed=5).plan

    seedbed.torch.verify(model, calibrated.text)
    assert weighted_stds(model, batch) == pytest.approx([1] * 6, abs=0.02)


def test_a_plan_of_other_weights_is_refused_and_nothing_changes():
    (model, plan), batch = planned_mlp(5), torch.randn(32, 64)
    with pytest.raises(seedbed.Error, match="not the weights of seed 0"):
        calibrate(model, batch, plan=plan)
    seedbed.torch.verify(model, plan, 5)


def test_large_biases_and_recurrent_weights_are_shrunk():
    model = Model(
        lambda model, x: model.head(model.rnn(x)[0][-1]),
        rnn=nn.RNN(16, 64, 2),
        head=nn.Linear(64, 64),
    )
    batch = torch.randn(20, 16, 16)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=3)
    assert "saturated" in dict(found(model, batch))

    calibrate(model, batch)

    assert found(model, batch) == []
    assert weighted_stds(model, batch)[-1] == pytest.approx(1, abs=0.01)


def test_a_failure_half_way_changes_nothing():
    model, batch = mlp(0.01), torch.randn(32, 64)
    nn.init.constant_(model[4].bias, float("inf"))
    before = state_of(model)

    with pytest.raises(seedbed.Error, match=r"'4\.weight' is not finite"):
        calibrate(model, batch)

    assert state_of(model) == before


def test_a_model_with_nothing_to_rescale_is_refused():
    with pytest.raises(seedbed.Error, match="no module with a weight matrix"):
        calibrate(mlp().requires_grad_(False), torch.randn(8, 64))
