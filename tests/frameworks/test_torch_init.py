"""seedbed.torch.init_ and verify in one process, against the files that the command writes."""

import json
import pickle
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from harness import generate, layer, layout_of, normal, run, tensor, uniform
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import seedbed
import seedbed.torch
from seedbed.torch import _fill, init_, trace, verify

LAYOUT = {
    "layers": [
        layer("embed", "embedding", 11, 6, padding_idx=3),
        layer("conv", "conv", 6, 4, kernel=[3, 3], init="orthogonal"),
        layer("norm", "batch_norm", 4),
        layer("lstm", "lstm", 4, 6),
        layer("head", "linear", 6, 11, tie="embed.weight"),
    ]
}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 6)
        self.conv = nn.Conv2d(6, 4, 3)
        self.norm = nn.BatchNorm2d(4)
        self.lstm = nn.LSTM(4, 6)
        self.head = nn.Linear(6, 11)
        self.head.weight = self.embed.weight


class Rotary(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        frequencies = 10000 ** (-torch.arange(8) / 8)
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.register_buffer("places", torch.arange(5).expand(3, 5), persistent=False)


class ComplexRotary(Rotary):
    def __init__(self):
        super().__init__()
        self.register_buffer(
            "turns", torch.polar(torch.ones(8), self.frequencies).cdouble(), persistent=False
        )


def on_meta(make):
    with torch.device("meta"):
        return make()


def assert_holds(model, layout=LAYOUT, **options):
    state = model if isinstance(model, dict) else model.state_dict()
    for name, expected in safetensors.torch.load(generate(layout, **options)).items():
        assert state[name].dtype == expected.dtype, name
        assert torch.equal(state[name], expected), name


@pytest.mark.parametrize(
    "make",
    [
        Model,
        lambda: on_meta(Model),
        lambda: on_meta(Model).to_empty(device="cpu"),
        lambda: Model().to(memory_format=torch.channels_last),
    ],
    ids=["built", "meta", "emptied", "channels_last"],
)
def test_a_model_gets_the_commands_bytes_and_keeps_its_tie(make):
    model = make()
    assert init_(model, LAYOUT, seed=7) == (list(model.state_dict()), [])
    assert_holds(model, seed=7)
    assert model.head.weight is model.embed.weight
    assert all(type(each) is nn.Parameter and each.requires_grad for each in model.parameters())
    assert model.lstm(torch.ones(2, 4))[0].isfinite().all()


@pytest.mark.parametrize("name", ["f64", "f16", "bf16"])
def test_each_tensor_is_filled_in_its_own_dtype(name):
    model = Model().to({v: k for k, v in _fill.DTYPES.items()}[name])
    init_(model, LAYOUT)
    assert_holds(model, dtype=name)


def test_the_seed_is_the_plans_unless_one_is_given():
    model = Model()
    init_(model, LAYOUT | {"seed": 5})
    assert_holds(model, seed=5)
    init_(model, LAYOUT | {"seed": 5}, seed=0)
    assert_holds(model, seed=0)


def test_parameters_stay_the_same_objects_and_autograd_sees_the_change():
    model = Model()
    before = [(each, each.data_ptr()) for each in model.parameters()]
    loss = model.head(torch.ones(6, requires_grad=True)).sum()
    init_(model, LAYOUT)
    assert all(
        a is b and a.data_ptr() == at for (a, at), b in zip(before, model.parameters(), strict=True)
    )
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_meta_parameter_keeps_its_attributes():
    model = on_meta(Model)
    model.conv.weight.requires_grad_(False).no_decay = True
    init_(model, LAYOUT)
    assert model.conv.weight.no_decay
    assert not model.conv.weight.requires_grad


def test_strided_tensors_are_filled_through_a_bounded_stage(monkeypatch):
    monkeypatch.setattr(_fill, "STAGE_BYTES", 256)
    layout = layout_of(
        tensor("long", [2, 3, 301], normal(), parts=[{"slice": ":,1,7:99", "init": "ones"}]),
        tensor("turned", [33, 17], "orthogonal"),
        tensor("small", [2, 3], uniform(0, 1), dtype="f16"),
        tensor("none", [0, 3], "ones"),
        tensor("scalar", [], "ones", dtype="bool"),
    )
    room = torch.full([2, 3, 602], 9.0)
    state = {
        "long": room[..., ::2],
        "turned": torch.empty(17, 33).T,
        "small": torch.empty(3, 2, dtype=torch.half).T,
        "none": torch.empty(3, 0).T,
        "scalar": torch.tensor(False),
    }
    init_(state, layout)
    assert_holds(state, layout)
    assert (room[..., 1::2] == 9).all()
    verify(state, layout)


def test_wrappers_prefixes_are_ignored():
    model = Model()
    model.conv = checkpoint_wrapper(model.conv)
    wrapped = nn.ModuleDict({"module": nn.DataParallel(torch.compile(model))})
    init_(wrapped, LAYOUT)
    assert_holds(model)
    verify(wrapped.state_dict(), LAYOUT)


@pytest.mark.parametrize(
    "names",
    [{"0": "conv", "1": "norm"}, lambda name: name.replace("0.", "conv.").replace("1.", "norm.")],
)
def test_a_name_map_serves_a_stage(names):
    whole, stage = Model(), nn.Sequential(nn.Conv2d(6, 4, 3), nn.BatchNorm2d(4))
    init_(whole, LAYOUT)
    init_(stage, LAYOUT, names=names)
    assert torch.equal(stage[0].weight, whole.conv.weight)
    init_(stage[0], LAYOUT, 1, names={"": "conv"})
    assert not torch.equal(stage[0].weight, whole.conv.weight)


def test_a_name_map_matches_whole_words():
    layout = {"layers": [layer(name, "linear", 2, 2) for name in ("a", "10")]}
    model = nn.ModuleDict({"1": nn.Linear(2, 2), "10": nn.Linear(2, 2)})
    init_(model, layout, names={"1": "a"})
    assert_holds(nn.ModuleDict({"a": model["1"], "10": model["10"]}), layout)


def test_only_draws_what_a_checkpoint_lacks():
    checkpoint = {k: v for k, v in Model().state_dict().items() if not k.startswith("conv.")}
    model = Model()
    missing = model.load_state_dict(checkpoint, strict=False).missing_keys
    assert init_(model, LAYOUT, only=iter(missing)) == (
        ["conv.weight", "conv.bias"],
        list(checkpoint),
    )
    assert all(torch.equal(model.state_dict()[name], kept) for name, kept in checkpoint.items())
    assert verify(model, LAYOUT, only="conv").filled == missing
    assert init_(model, LAYOUT, only="*.bias_?h_l0", skip="*_hh_*").filled == ["lstm.bias_ih_l0"]
    assert init_(model, LAYOUT, only=[]).filled == []


def spoiled(change):
    model = Model()
    change(model)
    return model


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (
            spoiled(lambda m: m.add_module("new", nn.Linear(2, 2))),
            {},
            "'new.weight', 'new.bias': not in",
        ),
        (
            spoiled(lambda m: m.add_module("conv", nn.Conv2d(6, 4, 2))),
            {},
            r"'conv.weight'.*\[4, 6, 2, 2\]",
        ),
        (
            spoiled(lambda m: setattr(m.conv.weight, "data", torch.ones(0))),
            {},
            r"'conv.weight'.*\[0\]",
        ),
        (spoiled(lambda m: m.add_module("conv", nn.LazyConv2d(4, 3))), {}, "'conv.weight'.*lazy"),
        (spoiled(lambda m: m.conv.to(torch.float8_e5m2)), {}, "'conv.weight'.*float8"),
        (
            spoiled(lambda m: setattr(m.norm, "bias", m.conv.bias)),
            {},
            "'norm.bias': the model ties",
        ),
        (
            Model(),
            {"names": {"norm.bias": "conv.bias"}},
            "'norm.bias'.*same weights as 'conv.bias'",
        ),
        (Model(), {"names": {"con": "conv"}}, "no tensor or module 'con'"),
        (Model(), {"only": "haed"}, "'haed' matches none"),
        (Model(), {"only": "head"}, "'head.weight' is tied to 'embed.weight'"),
        (Model(), {"seed": -1}, "seed: expected"),
    ],
)
def test_what_cannot_be_filled_is_named_and_nothing_changes(model, options, message):
    before = model.embed.weight.clone()
    with pytest.raises(seedbed.Error, match=message):
        init_(model, LAYOUT, **options)
    assert torch.equal(model.embed.weight, before)


def test_a_value_that_the_tensors_dtype_cannot_hold_is_refused():
    layout = layout_of(tensor("w", [2], {"type": "constant", "value": 1e5}))
    with pytest.raises(seedbed.Error, match=r'overflow f16.*"w"'):
        init_({"w": torch.zeros(2, dtype=torch.half)}, layout)


@pytest.mark.parametrize("empty", [lambda m: m, lambda m: m.to_empty(device="cpu")])
def test_unsaved_buffers_travel_with_a_saved_plan(empty, tmp_path):
    trace(Rotary).save(tmp_path / "plan.json")
    model = empty(on_meta(Rotary))
    init_(model, tmp_path / "plan.json")
    assert torch.equal(model.frequencies, Rotary().frequencies)
    assert torch.equal(model.places, Rotary().places)
    file = generate(json.loads((tmp_path / "plan.json").read_text()))
    assert safetensors.torch.load(file).keys() == {"weight", "bias"}


def test_a_buffer_that_no_plan_can_hold_stays_with_the_traced_one():
    plan = trace(ComplexRotary)
    model = on_meta(ComplexRotary)
    init_(model, pickle.loads(pickle.dumps(plan)))
    assert torch.equal(model.turns, ComplexRotary().turns)
    init_(ComplexRotary(), plan)
    with pytest.raises(seedbed.Error, match="'turns': an unsaved buffer"):
        init_(on_meta(ComplexRotary), plan.text)


def test_an_unplanned_buffer_is_kept_only_if_the_model_was_really_built():
    layout = layout_of(tensor("weight", [4, 4], "ones"), tensor("bias", [4], "ones"))
    assert init_(Rotary(), layout).kept == ["frequencies", "places"]
    emptied = on_meta(Rotary).to_empty(device="cpu")
    with pytest.raises(seedbed.Error, match="'frequencies', 'places': an unsaved buffer"):
        init_(emptied, layout)
    emptied.load_state_dict({"weight": torch.ones(4, 4)}, strict=False)
    with pytest.raises(seedbed.Error, match="an unsaved buffer"):
        init_(emptied, layout, skip="weight")
    assert init_(emptied, layout, skip=["frequencies", "places"]).filled == ["weight", "bias"]


def test_verify_names_a_tensor_that_differs_in_one_bit():
    model = Model()
    init_(model, LAYOUT, seed=1)
    verify(model, LAYOUT, seed=1)
    model.norm.bias.data[2] = -0.0
    with pytest.raises(seedbed.Error, match=r"seed 1: 'norm.bias'$") as failure:
        verify(model, LAYOUT, seed=1)
    assert failure.value.code == "mismatch"
    with pytest.raises(seedbed.Error, match=r"'embed.weight', 'conv.weight'"):
        verify(model, LAYOUT, seed=2)
    with pytest.raises(seedbed.Error, match="meta device"):
        verify(on_meta(Model), LAYOUT)


def test_the_global_generator_is_left_alone():
    model, state = Model(), torch.get_rng_state()
    init_(model, LAYOUT)
    assert torch.equal(torch.get_rng_state(), state)


def test_an_optimizer_and_hooks_made_on_the_meta_device_still_reach_the_weights():
    model, calls = on_meta(Model), []
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    model.head.bias.register_hook(lambda _: calls.append("gradient"))
    model.head.bias.register_post_accumulate_grad_hook(lambda _: calls.append("accumulated"))
    _view = model.conv.weight[0]  # with a view about, PyTorch's own swap refuses
    init_(model, LAYOUT)
    before = model.head.bias.clone()
    model.head(torch.ones(6)).sum().backward()
    optimizer.step()
    assert torch.equal(model.head.bias, before - 1)
    assert calls == ["gradient", "accumulated"]


def test_inference_mode_neither_stops_a_fill_nor_spoils_a_model():
    model = on_meta(Model)
    with torch.inference_mode():
        init_(model, LAYOUT)
        frozen, rotary = Model().to(memory_format=torch.channels_last), Rotary()
    assert not any(each.is_inference() for each in model.state_dict().values())
    init_(frozen, LAYOUT)
    assert_holds(frozen)
    with pytest.raises(seedbed.Error, match="an unsaved buffer"):
        init_(rotary, layout_of(tensor("weight", [4, 4], "ones"), tensor("bias", [4], "ones")))


@pytest.mark.parametrize("by", ["only", "skip"])
@pytest.mark.parametrize("kind", ["built", "emptied", "assigned", "wrapped"])
def test_a_checkpoint_that_holds_a_tie_once_keeps_it(kind, by):
    model = Model() if kind in ("built", "wrapped") else on_meta(Model)
    if kind == "emptied":
        model.to_empty(device="cpu")
    outer = nn.DataParallel(torch.compile(model)) if kind == "wrapped" else model
    checkpoint = {
        name: torch.ones(each.shape, dtype=each.dtype)
        for name, each in outer.state_dict().items()
        if "head." not in name
    }
    missing = outer.load_state_dict(checkpoint, False, assign=kind == "assigned").missing_keys
    selection = {"only": missing} if by == "only" else {"skip": checkpoint}
    assert init_(outer, LAYOUT, **selection).filled == ["head.bias"]
    assert verify(outer, LAYOUT, **selection).filled == ["head.bias"]
    assert model.head.weight is model.embed.weight
    assert (model.embed.weight == 1).all()


@pytest.mark.parametrize("only", ["head", "head.weight", ["head"], ["embed.weight"]])
@pytest.mark.parametrize(
    "make", [lambda: on_meta(Model).to_empty(device="cpu"), lambda: Model().state_dict()]
)
def test_no_other_selection_parts_a_tie_that_only_the_plan_shows(make, only):
    with pytest.raises(seedbed.Error, match="select both or neither"):
        init_(make(), LAYOUT, only=only)


@pytest.mark.parametrize("view", [lambda w: w, lambda w: w.T, lambda w: w[2:]])
@pytest.mark.parametrize("only", [None, "b"])
def test_tensors_that_share_memory_and_not_values_are_refused(view, only):
    weight = torch.zeros(4, 4)
    model = nn.ParameterDict({"a": weight, "b": view(weight)})
    layout = layout_of(*(tensor(key, list(each.shape), normal()) for key, each in model.items()))
    with pytest.raises(seedbed.Error, match="'b': it shares memory with 'a'"):
        init_(model, layout, only=only)
    assert not weight.any()


@pytest.mark.parametrize(
    "cuts",
    [
        (np.s_[:, :3], np.s_[:, 2:]),
        (np.s_[:, 0], np.s_[3]),
        (np.s_[:, ::2], np.s_[1:, 4:], np.s_[0, 1]),
    ],
)
def test_strided_tensors_that_share_an_element_are_refused(cuts):
    weight = torch.zeros(4, 6)
    state = {name: weight[cut] for name, cut in zip("abc", cuts, strict=False)}
    layout = layout_of(*(tensor(key, list(each.shape), normal()) for key, each in state.items()))
    with pytest.raises(seedbed.Error, match="'b': it shares memory with 'a'"):
        init_(state, layout)
    assert not weight.any()


def test_views_that_lie_side_by_side_are_filled():
    fused = torch.zeros(4, 6)
    state = {"a": fused[:2, :3], "b": fused[:2, 3:], "c": fused[2], "d": fused[3:, 0]}
    layout = layout_of(*(tensor(key, list(each.shape), normal()) for key, each in state.items()))
    init_(state | {"_extra_state": {}}, layout)
    assert_holds(state, layout)
    verify(state, layout)


def freed():
    weight = torch.ones(4, 4)
    weight.untyped_storage().resize_(0)
    return weight


@pytest.mark.parametrize("function", [init_, verify])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (freed, "storage has been freed"),
        (lambda: torch.ones(4).expand(4, 4), "expanded"),
        (lambda: torch.ones(7).unfold(0, 4, 1), "expanded"),
    ],
)
def test_a_tensor_without_room_for_its_values_is_refused(function, make, message):
    tensors = {"a": torch.ones(4, 4), "b": make()}
    with pytest.raises(seedbed.Error, match=f"'b': .*{message}"):
        function(tensors, layout_of(*(tensor(name, [4, 4], normal()) for name in tensors)))
    assert tensors["a"].eq(1).all()


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_dtype_that_is_refused_changes_nothing(device):
    model = nn.ParameterList(
        [torch.ones(4, device=device), torch.ones(3, 2, dtype=torch.float16).t()]
    )
    with pytest.raises(seedbed.Error, match="f16"):
        init_(model, layout_of(tensor("0", [4], normal()), tensor("1", [2, 3], normal(1e5))))
    assert model[0].is_meta or model[0].eq(1).all()
    assert model[0].device.type == device


WITHOUT_PRIVATE_NAMES = """
import torch, torch.utils._python_dispatch as private
del private.TorchDispatchMode, private._disable_current_modes, private.is_traceable_wrapper_subclass
import seedbed.torch
layer = torch.nn.Linear(2, 2, bias=False)
seedbed.torch.init_(layer, {"tensors": [{"name": "weight", "shape": [2, 2], "init": "ones"}]})
print(layer.weight.sum().item())
"""


def test_filling_needs_none_of_the_private_names_that_tracing_does():
    assert float(run(sys.executable, "-c", WITHOUT_PRIVATE_NAMES)) == 4
