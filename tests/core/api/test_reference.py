"""The command against tests/reference, and the reference against what it rests on."""

import json
import math
import random
import re
from fractions import Fraction

import numpy as np
import pytest
import reference
from harness import (
    DATA,
    FLOATS,
    INTEGERS,
    CommandError,
    code_blocks,
    constant,
    generate,
    layout_of,
    normal,
    plan_of,
    plan_text_of,
    read_page,
    shell,
    tensor,
    truncated,
    uniform,
)
from reference.builders import data, diagonal, log_uniform, orthogonal, sparse
from reference.files import parse_slice
from reference.freeze import frozen_text
from reference.regions import Region, is_zeroed
from reference.stream import derive_key, fma, log, words_at
from scipy import stats

RANDOM_CASES = range(400)

# Beyond these the reference, or a plan's text, is slow.
MOST_DATA_VALUES = 5000
MOST_ORTHOGONAL_ELEMENTS = 100_000
MOST_ORTHOGONAL_MATRICES = 24


def random_log_uniform(rng):
    inverse_softplus = rng.random() < 0.5
    least = rng.choice([-4, -29.9])
    low, high = sorted(10 ** rng.uniform(least, 0 if inverse_softplus else 4) for _ in range(2))
    return log_uniform(low, high, inverse_softplus=inverse_softplus)


def random_number(rng, dtype):
    if dtype == "bool":
        return rng.randint(0, 1)
    if dtype in INTEGERS:
        limits = np.iinfo(INTEGERS[dtype])
        return str(rng.randint(limits.min, limits.max))
    return rng.choice([-0.0, rng.randint(-9, 9), rng.gauss(0, 10 ** rng.uniform(-9, 3))])


def random_plain_init(rng, dtype):
    if dtype == "bool" or dtype in INTEGERS or rng.random() < 0.2:
        return constant(random_number(rng, dtype))
    std = 10 ** rng.uniform(-6, 2)
    mean = rng.choice([0, rng.gauss(0, 3 * std)])
    low = mean + std * rng.uniform(-6, 4)
    high = low + std * rng.uniform(0.1, 10)
    drawn = [uniform(low, high), normal(std, mean), truncated(low, high, std, mean)]
    return rng.choice([*drawn, random_log_uniform(rng)])


def random_view(rng, shape):
    """Mostly rows and columns that follow the axes, and otherwise any factors of the size."""

    def split(size, most):
        factor = rng.choice([n for n in range(1, most + 1) if size % n == 0])
        return [factor, size // factor]

    at = rng.randint(1, max(len(shape) - 1, 1))
    height, width = math.prod(shape[:at]), math.prod(shape[at:])
    if rng.random() < 0.3 and height * width > 0:
        height, width = split(height * width, 300)
    return [*split(height, rng.choice([1, 12])), *split(width, rng.choice([1, 12]))]


def random_init(rng, dtype, shape):
    """An initializer for a region of this shape."""
    is_float = dtype != "bool" and dtype not in INTEGERS
    size = math.prod(shape)
    kind = rng.choice(["plain", "plain", "data", "diagonal", "orthogonal", "sparse", "sparse"])
    gain = rng.choice([1, rng.uniform(0, 3)]) if is_float else 1
    view = random_view(rng, shape)

    if kind == "data" and size <= MOST_DATA_VALUES:
        return data([random_number(rng, dtype) for _ in range(size)])
    if kind == "diagonal" and size > 0:
        return diagonal(view, gain)
    is_cheap = size <= MOST_ORTHOGONAL_ELEMENTS and view[0] * view[2] <= MOST_ORTHOGONAL_MATRICES
    if kind == "orthogonal" and is_float and size > 0 and is_cheap:
        return orthogonal(view, gain)
    if kind == "sparse":
        sparsity = rng.choice([0, 1, 0.07, *(rng.random() for _ in range(6))])
        exact = len(shape) == 2 and rng.random() < 0.8
        return sparse(sparsity, random_plain_init(rng, dtype), exact=exact)
    return random_plain_init(rng, dtype)


def random_axis(rng, size):
    if size == 0:
        return ":"
    start = rng.randrange(size)
    stop = rng.randint(start + 1, size)
    ranges = [f"{start}:{stop}", f"{start - size}:{stop}", f"{start}:", f":{stop}", ":"]
    return rng.choice([*ranges, str(start), str(start - size)])


def random_slice(rng, shape):
    axes = [random_axis(rng, size) for size in shape]
    if not axes or rng.random() < 0.3:
        at = rng.randint(0, len(axes))
        axes[at : rng.randint(at, len(axes))] = ["..."]
    return ",".join(axes)


def random_text(rng):
    return "".join(rng.choices('ab._/ "\\\n\x01\u00e9\u91cd\U0001f331', k=rng.randint(0, 12)))


def random_part(rng, dtype, shape):
    box = random_slice(rng, shape)
    axes = parse_slice(box, shape)
    init = random_init(rng, dtype, [axis.stop - axis.start for axis in axes])
    if init.get("exact"):  # which is refused where an index drops the rows
        box = ",".join(f"{axis.start}:{axis.stop}" for axis in axes)
    return {"slice": box, "init": init}


def random_tensor(rng, number):
    rank = rng.choice([0, 1, 1, 2, 2, 2, 3, 4])
    longest = {1: 200_000, 2: 600, 3: 60}.get(rank, 12)
    shape = [rng.randint(0, longest) for _ in range(rank)]
    dtype = rng.choice([*FLOATS, *INTEGERS, "bool"]) if rng.random() < 0.3 else None
    optional = {
        "key": f"key{number}.{random_text(rng)}",
        "aliases": [f"alias{number}.{random_text(rng)}"],
        "parts": [random_part(rng, dtype, shape) for _ in range(rng.randint(1, 4))],
    }
    more = {key: value for key, value in optional.items() if rng.random() < 0.4}
    if dtype:
        more["dtype"] = dtype
    init = random_init(rng, dtype, shape)
    return tensor(f"name{number}.{random_text(rng)}", shape, init, **more)


def random_plan(rng):
    tensors = [random_tensor(rng, number) for number in range(rng.randint(1, 4))]
    dtype, seed = rng.choice([*FLOATS]), str(rng.getrandbits(64))
    return layout_of(*tensors, version=1, dtype=dtype, seed=seed)


def random_options(rng, plan):
    optional = {"seed": rng.getrandbits(rng.randint(1, 64)), "dtype": rng.choice([*FLOATS])}
    options = {name: value for name, value in optional.items() if rng.random() < 0.5}
    formats = ["safetensors", "raw"]
    if rng.random() < 0.6:
        chosen = rng.choice(plan["tensors"])
        options["tensor"] = rng.choice([chosen["name"], *chosen.get("aliases", [])])
        if rng.random() < 0.8:
            options["slice"] = random_slice(rng, chosen["shape"])
        if chosen.get("dtype", options.get("dtype", plan["dtype"])) != "bf16":
            formats.append("npy")
    return options | {"format": rng.choice(formats)}


def nearest_f32(exact):
    guess = np.float32(float(exact))
    candidates = [guess, *np.nextafter(guess, np.float32([-np.inf, np.inf]))]
    return min(candidates, key=lambda v: (abs(Fraction(float(v)) - exact), v.view(np.uint32) % 2))


def exact_fma(a, b, c):
    triples = zip(*(map(Fraction, operand.tolist()) for operand in (a, b, c)), strict=True)
    return np.array([nearest_f32(x * y + z) for x, y, z in triples])


def telling_words():
    """Both ends, the middle where the halves meet, and a sample of the rest."""
    near = np.arange(4096)
    sample = np.random.default_rng(0).integers(-(2**31), 2**31, 100_000)
    return np.concatenate([near - 2**31, -1 - near, near, 2**31 - 1 - near, sample])


def true_log_uniform(low, high, words):
    return low * np.exp((words + 2**31 + 0.5) / 2**32 * math.log(high / low))


def log_uniform_tolerance(low, high):
    return 1e-6 + 2e-7 * math.log(high / low)


def exact_mask(rows, columns, sparsity):
    region = Region([rows, columns], [0, 0], [rows, columns])
    init = sparse(sparsity, constant(1))
    zeroed = is_zeroed(init, derive_key(0, "w"), region, np.arange(rows * columns))
    return zeroed.reshape(rows, columns)


def assert_binomial(counts, trials, chance):
    """A fair mask fails this less than once in 10,000 times."""
    least, most = stats.binom.interval(1 - 1e-4 / np.size(counts), trials, chance)
    assert least <= np.min(counts)
    assert np.max(counts) <= most


def test_frozen_cases_are_current():
    on_disk = (DATA / "frozen.json").read_text(encoding="utf-8")
    assert on_disk.split("\n") == frozen_text().split("\n")


@pytest.mark.parametrize("case", RANDOM_CASES)
def test_random_request_matches_the_reference(case):
    rng = random.Random(case)
    plan = random_plan(rng)
    options = random_options(rng, plan)

    try:
        file = generate(plan, threads=rng.randint(1, 3), **options)
    except CommandError as error:
        if "would underflow f16" not in str(error) or plan["dtype"] == "f16":
            raise
        file = generate(plan | {"dtype": options["dtype"]}, **options)  # as the changelog says

    assert plan_text_of(plan) == reference.plan_text(plan)
    assert file == reference.file_bytes(plan, **options)


def test_documented_openssl_line_gives_the_words():
    (script,) = code_blocks("spec/stream.md", "sh")
    printed = [int(word) for word in shell(script).split()]
    assert printed == words_at(derive_key(42, "fc.weight"), np.arange(4)).tolist()


def test_documented_vectors_are_what_the_command_gives():
    page = read_page("spec/stream.md")
    rows = re.findall(r"^\| `({.*})` \| `(\w+)` \| `([\w ]+)` \|$", page, re.MULTILINE)
    assert len(rows) == 8
    assert derive_key(42, "fc.weight").hex() in page
    for init, dtype, bits in rows:
        layout = layout_of(tensor("fc.weight", [2, 2], json.loads(init)))
        wanted = b"".join(bytes.fromhex(element)[::-1] for element in bits.split())
        assert generate(layout, seed=42, dtype=dtype, format="raw") == wanted, init


def test_documented_layouts_resolve_as_shown():
    rows = re.findall(
        r'^\| `("shape".*)` \| `(.*)` \|$', read_page("reference/initializers.md"), re.MULTILINE
    )
    assert len(rows) == 3
    for keys, init in rows:
        assert f'"init":{init}' in plan_text_of(layout_of(json.loads(f'{{"name": "w", {keys}}}')))


@pytest.mark.parametrize("case", range(20))
def test_documented_order_of_operations_gives_every_bit(case):
    rng = random.Random(case)
    outputs, inputs, slope = rng.randint(1, 9999), rng.randint(1, 9999), rng.random()
    factors = [rng.random() for _ in range(3)]
    gain, scale = math.sqrt(2 / (1 + slope * slope)), factors[2] * factors[1] * factors[0]
    kinds = ("glorot_uniform", "he_normal")
    tensors = [tensor(kind, [inputs, outputs], {"type": kind, "slope": slope}) for kind in kinds]
    rules = [{"match": "*", "scale": factor} for factor in factors]

    glorot, he = plan_of(layout_of(*tensors, framework="flax", rules=rules))["tensors"]

    high = gain * math.sqrt(3 / ((inputs + outputs) / 2)) * scale
    std = (gain / math.sqrt(inputs)) / 0.87962566103423978
    assert glorot["init"] == uniform(-high, high)
    assert he["init"] == truncated(-2 * std * scale, 2 * std * scale, std * scale)


def test_fma_is_exact_on_random_operands():
    rng = np.random.default_rng(0)
    size = (3, 2000)
    a, b, c = np.ldexp(rng.normal(size=size), rng.integers(-20, 20, size)).astype(np.float32)
    np.testing.assert_array_equal(fma(a, b, c), exact_fma(a, b, c))


@pytest.mark.parametrize("nudge", [2.0**-80, -(2.0**-80)])
def test_fma_is_exact_beside_a_tie(nudge):
    # An odd product of 25 bits lies halfway between two f32, and f64 is too short to see the nudge.
    a = np.arange(4097, 5001, 2, dtype=np.float32)
    b = np.full_like(a, 4099)
    c = np.full_like(a, nudge)
    rounded_twice = (a.astype(np.float64) * b + c).astype(np.float32)

    exact = exact_fma(a, b, c)

    assert (rounded_twice != exact).any()
    np.testing.assert_array_equal(fma(a, b, c), exact)


def test_log_is_accurate():
    numbers = [1, 0.75, 1.5, *(10 ** np.random.default_rng(0).uniform(-30, 30, 2000)).tolist()]
    np.testing.assert_allclose([log(v) for v in numbers], np.log(numbers), rtol=1e-15)


RANGES_UP_TO_ONE = [(0.3, 0.3), (0.3, 0.300001), (0.001, 0.1), (0.5, 1), (1e-30, 1)]


@pytest.mark.parametrize(("low", "high"), [*RANGES_UP_TO_ONE, (1, 16), (1e-30, 1e30)])
def test_log_uniform_is_as_accurate_as_documented(low, high):
    words = telling_words()

    drawn = reference.values(log_uniform(low, high), words)

    truth = true_log_uniform(low, high, words)
    np.testing.assert_allclose(drawn, truth, rtol=log_uniform_tolerance(low, high))


@pytest.mark.parametrize(("low", "high"), [*RANGES_UP_TO_ONE, (3.677e-29, 3.685e-29)])
def test_inverse_softplus_is_accurate(low, high):
    words = telling_words()

    drawn = reference.values(log_uniform(low, high, inverse_softplus=True), words)

    truth = np.log(np.expm1(true_log_uniform(low, high, words)))
    # No absolute bound alone can hold: near ln(1e-30), one f32 is 7.6e-6 from the next.
    np.testing.assert_allclose(drawn, truth, rtol=2e-7, atol=2 * log_uniform_tolerance(low, high))


@pytest.mark.parametrize("rows", [2, 3, 5, 17, 255, 256, 257, 1000])
@pytest.mark.parametrize("sparsity", [0.1, 0.5])
def test_exact_mask_is_fair(rows, sparsity):
    columns = 500_000 // rows
    zeros = math.ceil(sparsity * rows)
    chance = zeros / rows

    mask = exact_mask(rows, columns, sparsity).astype(np.float32)

    assert (mask.sum(axis=0) == zeros).all()
    assert_binomial(mask.sum(axis=1), columns, chance)
    pairs_of_rows = (mask @ mask.T)[np.triu_indices(rows, 1)]
    assert_binomial(pairs_of_rows, columns, chance * (zeros - 1) / (rows - 1))
    pairs_of_columns = mask[:, : columns // 2 * 2].reshape(rows, -1, 2).prod(axis=2)
    assert_binomial(pairs_of_columns.sum(axis=1), columns // 2, chance**2)


@pytest.mark.parametrize("rows", [3, 4, 5, 7, 10])
def test_exact_mask_takes_every_pattern_equally_often(rows):
    columns = 50_000

    patterns = 2 ** np.arange(rows) @ exact_mask(rows, columns, 0.5)

    counts = np.unique(patterns, return_counts=True)[1]
    assert len(counts) == math.comb(rows, math.ceil(rows / 2))
    assert stats.chisquare(counts).pvalue > 1e-4
