"""Models that leave their init code to the caller."""

import copy

import pytest
import timm.layers
import torch
import transformers
from torch import nn

import seedbed
from seedbed.torch import build, trace


class Late(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(64, 64)

    def init_weights(self, buffer_device=None):
        nn.init.normal_(self.fc.weight, std=3)


class Heir(Late):
    pass


class Early(Late):
    def __init__(self):
        super().__init__()
        self.init_weights()


class OtherName(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(64, 64))

    def initialize_weights(self):
        nn.init.normal_(self.weight, std=3)


def scatter(layer):
    nn.init.normal_(layer.weight, std=3)


class AnyName(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(64, 64)

    @torch.no_grad()
    def prepare(self):
        self._start(self.fc)
        return self

    def _start(self, layer):
        scatter(layer)


class AroundLate(nn.Module):
    """Its own init code says nothing of its part's."""

    def __init__(self):
        super().__init__()
        self.net, self.gate = Late(), nn.Parameter(torch.empty(64))
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.uniform_(self.gate)


class AroundBert(Late):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": 50}
        config = transformers.BertConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)
        self.bert = transformers.BertModel(config)


@pytest.mark.parametrize(
    ("make", "line"),
    [
        (Late, "model.init_weights()"),
        (Heir, "model.init_weights()"),
        (OtherName, "model.initialize_weights()"),
        (AnyName, "model.prepare()"),
        (AroundLate, "model.net.init_weights()"),
        (AroundBert, "model.init_weights()"),
        (lambda: nn.ModuleDict({"net": Late()}), "model.net.init_weights()"),
        (lambda: nn.Sequential(Early(), Late()), "model.get_submodule('1').init_weights()"),
    ],
)
def test_the_refusal_shows_a_line_that_mends_it(make, line):
    for run in (trace, build):
        with pytest.raises(seedbed.Error, match="never called") as refusal:
            run(make, seed=1)
        assert f"\n    {line}\n" in str(refusal.value)
    call, opt_out = str(refusal.value).splitlines()[1::2]

    def stds(line):
        def mended():
            exec(line.strip(), {"model": (model := make())})
            return model

        return [round(p.std().item()) for p in build(mended, seed=1).parameters()]

    assert stds(call).count(3) == stds(opt_out).count(3) + 1


class Recurrent(nn.GRU):
    def init_states(self):
        return torch.zeros(1, self.hidden_size)


class Applied(nn.Linear):
    def init_weights(self, module):
        nn.init.zeros_(module.weight)


class Sampler(nn.Linear):
    def sample(self, count=1):
        return self(torch.empty(count, 4).normal_())


class WithASpare(AnyName):
    def __init__(self):
        super().__init__()
        self._start(self.fc)


def called_through_its_class():
    model = Heir()
    Heir.init_weights(model)
    return model


@pytest.mark.parametrize(
    "make",
    [
        Early,
        called_through_its_class,
        lambda: nn.ModuleList([model := Early(), copy.deepcopy(model)]),
        lambda: Recurrent(4, 4),
        lambda: Applied(4, 4),
        lambda: Sampler(4, 4),
        WithASpare,
        lambda: timm.models.resnet.BasicBlock(4, 4),
        lambda: nn.Sequential(*(timm.layers.SwiGLU(8, 8) for _ in range(4))),
    ],
)
def test_models_that_owe_no_call_are_traced(make):
    assert trace(make).tensors


def test_classes_are_left_as_they_were():
    before = [dict(vars(cls)) for cls in (Late, Heir)]

    with pytest.raises(ZeroDivisionError):
        trace(lambda: [Late(), Heir(), 1 / 0])

    assert [dict(vars(cls)) for cls in (Late, Heir)] == before


def test_a_model_from_outside_may_have_had_its_init():
    (model := Late()).init_weights()

    def make():
        model.head = nn.Linear(64, 2)
        return model

    assert round(build(make, seed=1).fc.weight.std().item()) == 3
