"""docs/reference/rules.md: what rules select and do, and each recipe beside its source."""

import math

import pytest
from harness import (
    assert_refused,
    close_to,
    constant,
    conv,
    inits_of,
    layer,
    layout_of,
    linear,
    normal,
    repeat,
    residual,
    table_of,
    tensor,
    truncated,
    uniform,
    weights_of,
)


def within(bound):
    return uniform(-bound, bound)


def assert_inits(layout, expected):
    inits = inits_of(layout)
    for name, init in expected.items():
        assert inits[name] == close_to(init), name


# What a rule selects

MODEL = {
    "tensors": [tensor("free.weight", [4, 4], "zeros", aliases=["alias"])],
    "layers": [
        layer("embed", "embedding", 9, 4),
        residual(
            conv("a", 4, 4),
            layer("bn", "batch_norm", 4),
            linear("b"),
            layer("ln", "layer_norm", 4),
            shortcut=[linear("skip")],
        ),
        layer("att", "attention", 4, heads=2, bias=False),
        layer("rnn", "gru", 4, 4, bias=False),
        linear("head"),
    ],
}
HIDDEN = (
    "a.weight b.weight skip.weight att.in_proj_weight att.out_proj.weight "
    "rnn.weight_ih_l0 rnn.weight_hh_l0"
)


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ({"match": "b*.bias"}, "bn.bias b.bias"),
        ({"match": "?.weight"}, "a.weight b.weight"),
        ({"match": "[b-f]*.weight"}, "free.weight embed.weight bn.weight b.weight"),
        ({"match": ["a.bias", "head.*"]}, "a.bias head.weight head.bias"),
        ({"layer": "linear"}, "b.weight skip.weight head.weight"),
        ({"layer": ["conv", "embedding"]}, "a.weight embed.weight"),
        ({"layer": "norm"}, "bn.weight ln.weight"),
        ({"layer": "norm", "role": "bias"}, "bn.bias ln.bias"),
        ({"layer": "linear", "match": "b*"}, "b.weight b.bias"),
        ({"role": "weight"}, f"embed.weight {HIDDEN} head.weight"),
        ({"role": "recurrent"}, "rnn.weight_hh_l0"),
        (
            {"role": "output"},
            "embed.weight a.weight b.weight skip.weight att.out_proj.weight head.weight",
        ),
        ({"role": "bias"}, "a.bias bn.bias b.bias ln.bias skip.bias head.bias"),
        ({"role": "state"}, "bn.running_mean bn.running_var bn.num_batches_tracked"),
        ({"place": "input"}, "embed.weight"),
        ({"place": "hidden"}, HIDDEN),
        ({"place": "output", "role": ["weight", "bias"]}, "head.weight head.bias"),
        ({"place": "branch"}, "a.weight b.weight"),
        ({"place": ["shortcut", "input"]}, "skip.weight embed.weight"),
        ({"place": "branch_end"}, "b.weight"),
        ({"place": "branch_end", "layer": "conv"}, "a.weight"),
        ({"place": "branch_end", "layer": "norm"}, "ln.weight"),
    ],
    ids=str,
)
def test_selector(selector, names):
    inits = inits_of(MODEL | {"rules": [selector | {"init": constant(7)}]})
    assert {name for name, init in inits.items() if init == constant(7)} == set(names.split())


@pytest.mark.parametrize(
    "selector",
    [
        {"match": "head"},
        {"match": "alias"},
        {"match": "tied.weight"},
        {"layer": "lstm"},
        {"layer": "conv", "place": "shortcut"},
        {"match": "free.weight", "role": "weight"},
    ],
    ids=str,
)
def test_a_rule_that_matches_nothing_is_refused(selector):
    layers = [*MODEL["layers"], linear("tied", tie="head.weight")]
    rules = [{"role": "bias", "init": "zeros"}, selector | {"init": "ones"}]
    assert_refused(MODEL | {"layers": layers, "rules": rules}, r"rules\[1\].*match")


# What it does


@pytest.mark.parametrize(
    ("effects", "expected", "set_by"),
    [
        ([], normal(0.02), "recipe bert"),
        ([{"scale": 3}], normal(0.06), "recipe bert * rules[0]"),
        ([{"init": "zeros"}, {"init": "ones"}], constant(1), "rules[1]"),
        ([{"scale": 3}, {"init": "ones"}], constant(1), "rules[1]"),
        ([{"init": "ones"}, {"scale": 3}], constant(3), "rules[0] * rules[1]"),
        ([{"init": "ones", "scale": 3}, {"scale": 5}], constant(15), "rules[0] * rules[1]"),
    ],
)
def test_rules_apply_in_order_after_the_recipe(effects, expected, set_by):
    rules = [{"layer": "linear", **effect} for effect in effects]
    layout = {"recipe": "bert", "layers": [linear("fc")], "rules": rules}

    assert_inits(layout, {"fc.weight": expected})
    assert table_of(layout)["fc.weight"]["SET BY"] == set_by


def test_a_layers_own_init_yields_to_a_rule_but_not_to_a_recipe():
    layers = [linear("a", init="ones"), linear("b", init="ones"), layer("ln", "layer_norm", 4)]
    layout = {"recipe": "bert", "layers": layers, "rules": [{"match": "b.w*", "init": "zeros"}]}

    set_by = [row["SET BY"] for row in table_of(layout).values()]

    assert_inits(layout, {"a.weight": constant(1), "b.weight": constant(0)})
    assert set_by[:5] == ["init", "recipe bert", "rules[0]", "recipe bert", "pytorch"]


@pytest.mark.parametrize("scale", [0, 0.25])
@pytest.mark.parametrize(
    "init",
    [
        constant(3),
        uniform(1, 3),
        normal(2, mean=1),
        truncated(-1, 3, mean=1),
        {"type": "log_uniform", "low": 1, "high": 9},
        {"type": "data", "values": list(range(16))},
        {"type": "sparse", "sparsity": 0.5},
        {"type": "orthogonal"},
        {"type": "identity"},
    ],
    ids=lambda init: init["type"],
)
def test_scale_multiplies_every_value(init, scale):
    layout = layout_of(tensor("w", [4, 4], init, parts=[{"slice": "3", "init": "ones"}]))

    scaled = weights_of(layout | {"rules": [{"match": "w", "scale": scale}]})["w"]

    assert scaled == pytest.approx(scale * weights_of(layout)["w"], rel=1e-6)


def scales(formula, **layout):
    """The formula's value for each weight, in order."""
    rule = {"match": "*.weight", "init": "ones", "scale": formula}
    inits = inits_of(layout | {"rules": [rule]})
    return [init["value"] for name, init in inits.items() if name.endswith(".weight")]


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("1 + 2*3", 7),
        ("(1 + 2) * 3", 9),
        ("8 - 2 - 1", 5),
        ("8/2/2", 2),
        ("2*3^2", 18),
        ("2^(3^2)", 512),
        ("2^-1", 0.5),
        ("5 + -2^2", 1),
        ("1.5e-1", 0.15),
        ("1/2L", 1 / 16),
        ("1/sqrt(2L)", 1 / 4),
        ("2L^2", 128),
        ("(8L)^(-1/4)", 64**-0.25),
    ],
)
def test_formula(formula, value):
    assert scales(formula, layers=[repeat("h", 8, linear("fc"))]) == pytest.approx([value] * 8)


@pytest.mark.parametrize("formula", [-1, "1-2", "1/0", "sqrt(-1)", "depth", "(1", "1 +", ""])
def test_a_formula_without_a_scale_is_refused(formula):
    rule = {"layer": "linear", "scale": formula}
    assert_refused({"layers": [linear("fc")], "rules": [rule]}, r"rules\[0\].*scale")


@pytest.mark.parametrize(
    ("layers", "indices", "counts"),
    [
        ([repeat("h", 3, linear("fc"))], [0, 1, 2], [3, 3, 3]),
        ([linear("h.0"), repeat("h", 2, linear("fc"), start=1)], [0, 1, 2], [3, 3, 3]),
        ([repeat("h", 2, repeat("e", 3, linear("fc")))], [0, 0, 0, 1, 1, 1], [2] * 6),
        ([linear("h.0"), linear("h.3.7"), linear("g.1")], [0, 3, 1], [4, 4, 2]),
        ([linear("a"), conv("b", 4, 4), linear("c")], [0, 0, 1], [2, 1, 2]),
    ],
    ids=["repeat", "start", "outermost repeat", "number in the name", "place among its type"],
)
def test_depth_variables(layers, indices, counts):
    assert scales("l", layers=layers) == indices
    assert scales("L", layers=layers) == counts


@pytest.mark.parametrize(
    ("layers", "indices"),
    [
        ([repeat("h", 2, linear("fc"), start=5)], [5, 6]),
        ([linear("h.5"), linear("h.6")], [5, 6]),
        ([repeat("h", 1, linear("dense")), repeat("h", 2, linear("moe"), start=1)], [0, 1, 2]),
    ],
    ids=["a stage", "a stage by name", "two repeats"],
)
def test_part_of_a_stack_does_not_give_the_depth(layers, indices):
    assert scales("l", layers=layers) == indices
    rule = {"layer": "linear", "scale": "1/sqrt(2L)"}
    assert_refused({"layers": layers, "rules": [rule]}, "depth as a number")


def test_branch_variables():
    short = residual(linear("a"), layer("ln", "layer_norm", 4, affine=False))
    layers = [repeat("h", 2, short), residual(linear("b"), conv("c", 4, 4), linear("d"))]

    assert scales("R", layers=layers) == [3] * 5
    assert scales("m", layers=layers) == [1, 1, 3, 3, 3]


def test_fan_variables_are_the_true_fans():
    layers = [conv("grouped", 4, 8, groups=2), layer("embed", "embedding", 9, 4)]

    assert scales("fan_in", layers=layers) == [18, 9]
    assert scales("fan_out", layers=layers) == [36, 4]


# Recipes, beside their formulas

MIXED = [conv("conv", 4, 8), layer("att", "attention", 8, heads=2), linear("fc", 8, 16)]


def test_vision_recipe():
    expected = {
        "conv.weight": normal(math.sqrt(2 / 36)),
        "att.in_proj_weight": within(math.sqrt(6 / 16)),
        "att.out_proj.weight": within(math.sqrt(6 / 16)),
        "fc.weight": within(math.sqrt(6 / 24)),
        "conv.bias": constant(0),
        "fc.bias": constant(0),
    }
    assert_inits({"recipe": "vision", "layers": MIXED}, expected)


def test_vit_recipe():
    expected = {
        "conv.weight": within(1 / 6),
        "conv.bias": within(1 / 6),
        "att.in_proj_weight": truncated(-2, 2, std=0.02),
        "fc.weight": truncated(-2, 2, std=0.02),
        "fc.bias": constant(0),
    }
    assert_inits({"recipe": "vit", "layers": MIXED}, expected)


@pytest.mark.parametrize("m", [2, 3])
def test_fixup_recipe(m):
    branch = [conv(f"conv{index}", 4, 8, bias=False) for index in range(m)]
    block = residual(*branch, shortcut=[conv("skip", 4, 16, 1)])
    layers = [conv("stem", 4, 4), repeat("h", 5, block), linear("fc")]
    scaled = normal(math.sqrt(2 / 72) * 5 ** (-1 / (2 * m - 2)))

    expected = {f"h.4.conv{index}.weight": scaled for index in range(m - 1)} | {
        f"h.4.conv{m - 1}.weight": constant(0),
        "h.4.skip.weight": normal(math.sqrt(2 / 16)),
        "stem.weight": within(1 / 6),
        "fc.weight": constant(0),
        "fc.bias": constant(0),
    }
    assert_inits({"recipe": "fixup", "layers": layers}, expected)


def test_mup_recipe():
    """From width 16 to 64, only the hidden weight shrinks. The rest is as at the base width."""
    layers = [linear("first", 9, 64), linear("hidden", 64, 64), linear("readout", 64, 10)]
    expected = {
        "first.weight": within(1 / 3),
        "first.bias": within(1 / 3),
        "hidden.weight": within(1 / 8),
        "hidden.bias": within(1 / 4),
        "readout.weight": within(1 / 4),
        "readout.bias": within(1 / 4),
    }
    assert_inits({"recipe": {"type": "mup", "width_multiplier": 4}, "layers": layers}, expected)


@pytest.mark.parametrize("recipe", ["vision", "resnet", "bert", "llama", "gpt2", "vit", "fixup"])
def test_a_recipe_with_nothing_to_work_on_is_refused(recipe):
    assert_refused({"recipe": recipe, "layers": [layer("ln", "layer_norm", 4)]}, "recipe")
