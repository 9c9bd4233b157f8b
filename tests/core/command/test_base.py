"""generate --base: the rule for what is drawn, --grow, and tensors that are made from kept ones."""

import json
import random
import re
import shlex

import numpy as np
import pytest
import xxhash
from folders import contents, flip, refusal, saved, seedbed
from harness import SEEDBED, data_start, generate, layout_of, normal, run, tensor
from safetensors.numpy import load, load_file, save_file


def trained(*names, shape=(4, 4), dtype=np.float32):
    rng = np.random.default_rng(len(names))
    return {name: rng.standard_normal(shape).astype(dtype) for name in names}


def normals(*names, shape=(4, 4)):
    return layout_of(*(tensor(name, list(shape), normal()) for name in names))


def view(source, *steps, **more):
    return {"type": "view", "source": source, "steps": list(steps), **more}


@pytest.fixture
def out(scratch):
    return scratch / "out.safetensors"


@pytest.fixture
def transfer(scratch, out):
    """Runs generate over a base of these tensors, and gives what it said."""

    def run_command(layout, base, *flags, status=0):
        save_file(base, scratch / "base.safetensors")
        saved(layout, scratch / "layout.json")
        flags = ("--base", scratch / "base.safetensors", "-o", out, *flags)
        said = seedbed("generate", scratch / "layout.json", *flags, status=status).stderr
        assert out.exists() == (status == 0)
        return said

    return run_command


def flag_in(message):
    return shlex.split(re.search(r"--redraw '[^']*'", message)[0])


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("model.q.weight", "transformer.q.weight"),
        ("q.weight", "q.base_layer.weight"),
        ("attention.query.weight", "attention.q_proj.weight"),
        ("norm.gamma", "norm.weight"),
    ],
)
def test_another_spelling_is_not_drawn_unasked(transfer, theirs, ours):
    said = transfer(normals(ours, "head"), trained(theirs, "head"), status=2)

    assert (
        f'1 tensor would be drawn ("{ours}") while 1 of the base\'s is unused ("{theirs}")' in said
    )


def test_a_fused_tensor_is_not_drawn_unasked(transfer):
    base = trained("head") | trained("q", "k", shape=(2, 4))

    assert "--redraw 'qk'" in transfer(normals("qk", "head"), base, status=2)


def test_nothing_need_be_named_if_only_one_side_has_more(transfer):
    assert "1 kept, 1 drawn, 0 of" in transfer(normals("body", "head"), trained("body"))
    assert "1 kept, 0 drawn, 1 of" in transfer(normals("body"), trained("body", "head"))


def test_naming_some_does_not_excuse_the_others(transfer):
    layout, base = normals("body", "head", "new"), trained("body", "old_head")

    said = transfer(layout, base, "--redraw=head", status=2)

    assert flag_in(said) == ["--redraw", "head,new"]
    assert "1 kept, 2 drawn" in transfer(layout, base, *flag_in(said))


def test_the_flag_to_paste_is_short_for_a_deep_model(transfer):
    kept = [f"layers.{i}.{name}.weight" for i in range(200) for name in ("q", "k")]
    new = [f"layers.{i}.q.lora_{side}.weight" for i in range(200) for side in "AB"]

    said = transfer(normals(*kept, *new, "head.w", "head.b"), trained(*kept, "old"), status=2)

    assert flag_in(said)[1] == "layers.*.q.lora_A.*,layers.*.q.lora_B.*,head.*"
    assert "402 tensors would be drawn" in said


@pytest.mark.parametrize("case", range(12))
def test_the_flag_to_paste_draws_exactly_what_is_missing(transfer, case):
    rng = random.Random(case)
    words = ["a", "0", "1", "12", "b[0]", "*", "it's", "x,y", "q r", "\u00e9", "c\\d", "\u202e!"]
    names = sorted({".".join(rng.choices(words, k=rng.randint(1, 3))) for _ in range(12)})
    new = set(rng.sample(names, 4))
    layout, base = normals(*names), trained("old", *(set(names) - new))

    said = transfer(layout, base, *flag_in(transfer(layout, base, status=2)))

    assert f"{len(names) - 4} kept, 4 drawn" in said


def test_a_list_too_long_to_paste_says_so(transfer):
    new = [f"tensor_number_{i}" for i in range(100)]

    said = transfer(normals("body", *new), trained("body", "old"), status=2)

    assert said.endswith("', and more that the next run will name\n")


def digest(data):
    total = bytes(16)
    for at in range(0, len(data), 1 << 18):
        total = xxhash.xxh3_128_digest(total + xxhash.xxh3_128_digest(data[at : at + (1 << 18)]))
    return total.hex()


@pytest.mark.parametrize("stored", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([700, 200], [703, 200]),
        ([700, 199], [700, 200]),
        ([40_000, 1], [40_001, 3]),
        ([3, 5, 3000], [4, 6, 3001]),
        ([0, 4], [2, 4]),
        ([5], [8]),
    ],
    ids=str,
)
def test_grow_keeps_the_corner_and_draws_the_rest(transfer, out, old, new, stored):
    layout, base = normals("w", shape=new), trained("w", shape=old, dtype=stored)
    corner = tuple(slice(size) for size in old)

    said = transfer(layout, base, "--grow=w:append", "--seed=3")

    expected, padded = load(generate(layout, seed=3))["w"].copy(), np.zeros(new, np.float32)
    expected[corner] = padded[corner] = base["w"]
    np.testing.assert_array_equal(load_file(out)["w"], expected)
    assert f"kept    w  (grown from {old})" in said
    data = out.read_bytes()
    record = json.loads(data[8 : data_start(data)])["__metadata__"]["seedbed.kept"]
    assert record == f"{digest(padded.tobytes())}:{'x'.join(map(str, old))}"
    assert b"1 kept from a base" in run(SEEDBED, "verify", "-", stdin=data)


def test_verify_sees_a_change_in_or_beside_the_corner(transfer, out):
    transfer(normals("w", shape=[4, 6]), trained("w"), "--grow=w:append")
    start = data_start(out.read_bytes())

    for element, message in ((7, "its digest"), (5, "at element 5"), (23, "at element 23")):
        flip(out, start + 4 * element)
        assert message in refusal("verify", out, status=1)
        flip(out, start + 4 * element)
    good = out.read_bytes()
    for corner in (b":4x7", b":444", b":4x,", b":4x3"):
        out.write_bytes(good.replace(b":4x4", corner))
        seedbed("verify", out, status=1 if corner == b":4x3" else 2)


def test_a_grown_tensor_goes_into_shards_within_their_size(transfer, scratch):
    layout = normals("a", "b", "c", shape=[40, 4])
    transfer(layout, trained("a", "b", "c"), "--grow=*:append")
    flags = ("--base", scratch / "base.safetensors", "--grow=*:append", "--shard-size=1500")

    seedbed("generate", scratch / "layout.json", *flags, "-o", scratch / "model")

    assert "3 kept" in seedbed("verify", scratch / "model").stdout
    shards = [data for name, data in contents(scratch / "model").items() if "-of-" in name]
    assert [len(data) <= 1500 for data in shards] == [True] * 3


@pytest.mark.parametrize(
    ("shape", "flags", "message"),
    [
        (
            [5, 4],
            [],
            "keep the old values with --grow, or to draw all that differ, give --redraw 'w'",
        ),
        ([8, 4], ["--grow=w"], "put :append after"),
        ([5, 4], ["--redraw=w:append"], "matches no tensor"),
        ([3, 5], ["--grow=w"], "must fit in the new one"),
        ([4, 4, 1], ["--grow=w"], "must fit in the new one"),
        ([5, 4], ["--grow=w", "--redraw=w"], "and so does --redraw"),
        ([5, 4], ["--grow=w,new"], '"new", which the base does not have'),
        ([5, 4], ["--grow=x"], '--grow: "x" matches no tensor'),
    ],
)
def test_what_cannot_grow_is_refused(transfer, shape, flags, message):
    assert message in transfer(normals("w", "new", shape=shape), trained("w"), *flags, status=2)


def test_only_a_vocabulary_grows_unasked(transfer, out):
    def shapes(words, inner):
        sizes = {"m.embed_tokens.weight": [words, 4], "head": [4, words], "bias": [words]}
        return sizes | {"gate_up": [2 * inner, 4], "down": [4, inner]}

    def layout(*sizes):
        return layout_of(*(tensor(name, shape, normal()) for name, shape in shapes(*sizes).items()))

    base = {name: trained(name, shape=shape)[name] for name, shape in shapes(10, 3).items()}

    for grow in ("*", "*,down:append"):
        said = transfer(layout(12, 5), base, f"--grow={grow}", status=2)
        assert 'axis 0 of "gate_up" grows from 6 to 10' in said
    transfer(layout(12, 3), base, "--grow=*")
    np.testing.assert_array_equal(load_file(out)["head"][:, :10], base["head"])


def related(*inits):
    others = (tensor(f"v{i}", [4, 4], init) for i, init in enumerate(inits))
    return layout_of(tensor("w", [4, 4], normal()), tensor("body", [4, 4], normal()), *others)


@pytest.mark.parametrize("name", ["w", "v0", "v1"])
def test_copies_take_the_values_of_whichever_the_base_has(transfer, out, name):
    base = trained(name)

    said = transfer(related(view("w"), view("v0")), base)

    assert said.count(f"(a copy of {name} in the base)") == 2
    for each in ("w", "v0", "v1"):
        np.testing.assert_array_equal(load_file(out)[each], base[name])
    seedbed("verify", out)


def test_a_copy_grows_with_its_source(transfer, out):
    base = trained("w", shape=(3, 4))

    transfer(related(view("w")), base, "--grow=w:append")

    np.testing.assert_array_equal(load_file(out)["v0"], load_file(out)["w"])
    np.testing.assert_array_equal(load_file(out)["v0"][:3], base["w"])
    seedbed("verify", out)


@pytest.mark.parametrize("init", [view("w", {"permute": [1, 0]}), view("w", map=["abs"])])
def test_any_other_view_of_a_kept_tensor_is_refused(transfer, out, init):
    layout, base = related(init, view("v0")), trained("w", "body")

    for flags in ([], ["--redraw=v*"]):
        assert '"v0" is made from "w", which is kept' in transfer(layout, base, *flags, status=2)
    transfer(layout, base, "--redraw=w,v*")

    np.testing.assert_array_equal(load_file(out)["v0"], load(generate(layout))["v0"])


def test_views_of_a_hidden_source_are_kept_by_their_own_names(transfer, out):
    halves = [
        tensor(name, [4, 4], view("fused", {"slice": rows}))
        for name, rows in (("q", ":4"), ("k", "4:"))
    ]
    layout = layout_of(*halves, sources=[tensor("fused", [8, 4], normal())])
    base = trained("q")

    assert '"k" shares its source with "q"' in transfer(layout, base, status=2)
    transfer(layout, base, "--redraw=k")

    np.testing.assert_equal(load_file(out), load(generate(layout)) | base)
    assert "2 kept, 0 drawn" in transfer(layout, trained("q", "k"))


def test_a_computed_tensor_is_kept_at_any_seed_and_never_outlives_its_sources(transfer, out):
    layout = related("ones")
    layout["tensors"][-1]["computed"] = {"seed": "0", "from": ["w"]}

    assert '"v0" is made from "w"' in transfer(layout, trained("w"), status=2)
    assert "2 kept" in transfer(layout, trained("w", "v0"), "--seed=1")
    seedbed("verify", out)


@pytest.mark.parametrize("command", ["generate -o", "generate --shard-size=1 -o", "mount"])
def test_a_computed_tensor_that_is_not_kept_refuses_another_seed_at_once(scratch, command):
    layout = related("ones")
    layout["tensors"][-1]["computed"] = {"seed": "0"}
    name, *flags = command.split()

    said = refusal(
        name, saved(layout, scratch / "layout.json"), "--seed=1", *flags, scratch / "out"
    )

    assert '"v0"' in said
    assert list(contents(scratch)) == ["layout.json"]
