"""Any box of any tensor, filled from a base."""

import random

import numpy as np
import pytest
from harness import layout_of, normal, tensor
from safetensors.numpy import save_file

import seedbed
from seedbed._base import Base, BasedPlan


def based(scratch, plan, tensors, redraw=(), grow=()):
    save_file(tensors, scratch / "base.safetensors")
    return BasedPlan(plan, Base(scratch / "base.safetensors", redraw, grow))


@pytest.mark.parametrize("case", range(60))
def test_a_random_box_is_that_part_of_the_whole(scratch, case):
    rng = random.Random(case)
    shape = [rng.choice([1, 2, 7, 33]) for _ in range(rng.randrange(4))]
    if shape:
        shape[rng.randrange(len(shape))] = rng.choice([5, 1100, 9000]) // len(shape)
    old = [rng.choice([size, size, rng.randrange(size + 1)]) for size in shape]
    stored, wanted = (rng.choice([np.float16, np.float32, np.float64]) for _ in range(2))
    values = np.random.default_rng(case).standard_normal(old, np.float32).astype(stored)
    plan = seedbed.Plan(layout_of(tensor("w", shape, normal()), tensor("new", shape, normal())))
    whole = plan.numpy("w", 5, dtype=wanted)
    whole[tuple(slice(size) for size in old)] = values.astype(wanted)

    source = based(scratch, plan, {"w": values}, grow="w:append")

    for _ in range(6):
        spans = (sorted(rng.choices(range(size + 1), k=2)) for size in shape)
        box = tuple(rng.choice([slice(None), slice(*span)]) for span in spans)
        options = {"slice": box, "dtype": wanted}
        np.testing.assert_array_equal(source.numpy("w", 5, **options), whole[box])
        np.testing.assert_array_equal(
            source.numpy("new", 5, **options), plan.numpy("new", 5, **options)
        )


def bytes_read():
    with open("/proc/self/io") as counts:  # noqa: PTH123
        return int(counts.readline().split()[1])


@pytest.mark.parametrize("box", [np.s_[256:512], np.s_[:, 1024:2048]], ids=["rows", "columns"])
def test_a_quarter_of_a_tensor_reads_a_quarter_of_the_file(scratch, box):
    values = np.arange(1 << 22, dtype=np.float32).reshape(1024, 4096)
    plan = seedbed.Plan(layout_of(tensor("w", [1024, 4096], normal())))
    before = bytes_read()

    piece = based(scratch, plan, {"w": values}).numpy("w", slice=box)

    assert bytes_read() - before == pytest.approx(values.nbytes / 4, rel=0.05)
    np.testing.assert_array_equal(piece, values[box])


def test_only_an_overflow_inside_the_box_is_refused(scratch):
    plan = seedbed.Plan(layout_of(tensor("w", [2, 2], normal())))
    source = based(scratch, plan, {"w": np.array([[1, 1e9], [2, 3]], np.float32)})

    assert source.numpy("w", slice=":,0", dtype="f16").tolist() == [1, 2]
    source._check([(0, ((1, 2), (0, 2)), "f16", 0, 4)], 0, None)
    with pytest.raises(seedbed.Error, match="too large for f16"):
        source._check([(0, None, "f16", 0, 8)], 0, None)
