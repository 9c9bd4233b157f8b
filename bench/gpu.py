"""Filling on the first GPU, beside PyTorch's own initializers."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

import seedbed
import seedbed.torch
from seedbed.torch import _cuda, _fill

from .product import NORMAL, ROOT, TRUNCATED, UNIFORM, one_tensor
from .turns import Contender, in_turns, timed

DEVICE = torch.device("cuda", 0)

# Each row's initializer, its counterpart in PyTorch, and the goal in f32.
ROWS = {
    "truncated normal": (
        TRUNCATED,
        partial(torch.nn.init.trunc_normal_, std=0.02, a=-0.04, b=0.04),
        2,
    ),
    "normal": (NORMAL, partial(torch.nn.init.normal_, std=0.02), None),
    "uniform": (UNIFORM, partial(torch.nn.init.uniform_, a=-0.05, b=0.05), None),
}


def _finished(elements: int, work: Callable[[], object], repeat: int = 1) -> Contender:
    """The clock stops when the card has done the work, not when it has been queued."""

    def run() -> None:
        for _ in range(repeat):
            work()
        torch.cuda.synchronize(DEVICE)

    return timed(elements * repeat / 1e9, run, before=partial(torch.cuda.synchronize, DEVICE))


def _one_tensor(name: str, shape: list[int], dtype: torch.dtype) -> None:
    init, theirs, goal = ROWS[name]
    plan = seedbed.Plan(one_tensor(shape, init).decode())
    out = torch.empty(shape, dtype=dtype, device=DEVICE)
    ours, peer = f"{name}, {_fill.DTYPES[dtype]}", f"PyTorch {theirs.func.__name__}"
    contenders = {
        ours: _finished(out.numel(), partial(seedbed.torch.init_, {"w": out}, plan), repeat=10),
        peer: _finished(out.numel(), partial(theirs, out), repeat=10),
    }
    in_turns("G/s", contenders).report(ours, peer, goal if dtype == torch.float32 else None)


def _model(example: str) -> None:
    plan = seedbed.Plan(ROOT / f"examples/{example}.json")
    try:
        model = {
            name: torch.empty(tensor.shape, dtype=torch.bfloat16, device=DEVICE)
            for name, tensor in plan.tensors.items()
        }
    except torch.OutOfMemoryError:
        print(f"  Skipped {example}: the card has no room for it.")
        return

    def by_copying() -> None:
        targets: list[_fill.Target] = [(plan[name].number, None, model[name]) for name in model]
        for (_, _, out), values in _fill.staged(plan, targets, plan.seed):
            out.copy_(values)

    elements = sum(tensor.numel() for tensor in model.values())
    ours, peer = f"{example}, bf16", "on the CPU, and copied"
    contenders = {
        ours: _finished(elements, partial(seedbed.torch.init_, model, plan)),
        peer: _finished(elements, by_copying),
    }
    in_turns("G/s", contenders, rounds=3).report(ours, peer, 10)


def gpu(shape: Sequence[int] = (1 << 15, 1 << 15), example: str = "llama-3-8b") -> None:
    """On a GPU: billions of values a second, through init_"""
    reason = _cuda.obstacle(DEVICE) if torch.cuda.is_available() else "PyTorch sees no GPU"
    if reason:
        print(f"  Skipped: {reason}.")
        return
    print(f"  {torch.cuda.get_device_name(DEVICE)}")
    for dtype in (torch.float32, torch.bfloat16):
        for name in ROWS:
            _one_tensor(name, list(shape), dtype)
    torch.cuda.empty_cache()
    _model(example)
