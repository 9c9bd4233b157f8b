"""The test of the tracer's rule: seedbed changes which random numbers a constructor gets, and
nothing else.

The constructor runs eagerly, and each random call is answered with the numbers that the trace
assigned to it. Every tensor that can be reached from the model must then be the one that `build`
made.
"""

import random
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import seedbed.torch
from seedbed.torch._tracing import initializers
from seedbed.torch._tracing.generators import MARK
from seedbed.torch._tracing.heap import Heap
from seedbed.torch._tracing.recorder import Recorder, current_heap
from seedbed.torch._tracing.views import components


def _is_random(operator):
    return torch.Tag.nondeterministic_seeded in operator.tags


def _built(make, seed, **options):
    """The model, and for each random call of the last run its draw, or None if it really ran."""
    calls = {}
    dispatch, initialize = Recorder.dispatch, initializers.call
    draw, repeat = Heap.draw, Heap.repeat

    def dispatching(recorder, operator, *args):
        if _is_random(operator):
            calls.setdefault(recorder.heap, []).append(None)
        return dispatch(recorder, operator, *args)

    def initializing(*args, **kwargs):
        calls.setdefault(current_heap(), []).append(None)
        return initialize(*args, **kwargs)

    def repeating(heap, filling, tensor):
        calls.setdefault(heap, []).append(None)
        result = repeat(heap, filling, tensor)
        if calls[heap][-1] is None:
            calls[heap].pop()
        return result

    def drawing(heap, *args):
        calls[heap][-1] = draw(heap, *args)
        return calls[heap][-1]

    with (
        patch.object(Recorder, "dispatch", dispatching),
        patch.object(initializers, "call", initializing),
        patch.object(Heap, "draw", drawing),
        patch.object(Heap, "repeat", repeating),
    ):
        model = seedbed.torch.build(make, seed, **options)
    return model, [[], *calls.values()][-1]


class _Answers(TorchDispatchMode):
    def __init__(self, draws):
        super().__init__()
        self.left = draws[::-1]

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def answer(self, run):
        draw = self.left.pop()
        if draw is None:
            return run()
        number = draw.draws.among(draw.view)[0]
        # Only a generator that the constructor seeded moves on.
        with _disable_current_modes(), torch.random.fork_rng([], number not in draw.draws.seeded):
            out = run()
            if not draw.draws.keeps_its_own(number):
                target = components(out.data)
                target.copy_(draw.draws.numbers(draw).reshape(target.shape))
        return out

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        def run():
            return func(*args, **kwargs or {})

        return self.answer(run) if _is_random(func) else run()


def _eager(make, seed, draws):
    answers = _Answers(draws)

    def initializing(name, *args, **kwargs):
        return answers.answer(lambda: initializers._ORIGINALS[name](*args, **kwargs))

    torch.default_generator.manual_seed(seed ^ MARK)
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
    with patch.object(initializers, "call", initializing), initializers.intercepted(), answers:
        model = make()
    assert not answers.left, "the constructor made fewer random calls than under the trace"
    return model


def reachable(thing, path="", seen=None):
    """Every dense tensor in attributes, dicts and lists, by its path."""
    seen = set() if seen is None else seen
    if isinstance(thing, torch.Tensor):
        return {path: thing.detach()} if thing.layout == torch.strided and thing.numel() else {}
    if id(thing) in seen or isinstance(thing, type | type(torch)):
        return {}
    seen.add(id(thing))
    if isinstance(thing, dict):
        items = [(key if isinstance(key, str) else "", each) for key, each in thing.items()]
    elif isinstance(thing, list | tuple):
        items = enumerate(thing)
    else:
        items = getattr(thing, "__dict__", {}).items()
    found = {}
    for key, each in items:
        is_table = key in ("_modules", "_parameters", "_buffers")
        found |= reachable(each, path if is_table else f"{path}.{key}".lstrip("."), seen)
    return found


def _bits(tensor):
    flat = tensor.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format).view(-1)
    return tensor.dtype, flat.view(torch.uint8).numpy().tobytes()


def assert_agree(ours, eager, roundings):
    ours, eager = reachable(ours), reachable(eager)
    assert ours.keys() == eager.keys()
    firsts = {}
    for name, want in eager.items():
        got = ours[name]
        assert (got.shape, got.dtype) == (want.shape, want.dtype), name
        first = firsts.setdefault(hash(_bits(want)), name)
        assert first == name or _bits(got) == _bits(ours[first]), f"{name} is no copy of {first}"
        if _bits(got) == _bits(want):
            continue
        assert want.is_floating_point() or want.is_complex(), f"{name}: other numbers"
        step = max(torch.finfo(want.dtype).eps * 4, torch.finfo(torch.float32).eps * roundings)
        got, want = (components(each).double() for each in (got, want))
        size = want.nan_to_num(0, 0, 0).abs().max()
        is_near = (got == want) | ((got - want).abs() <= step * size)
        # Through erfinv, as in timm, an f32 uniform has few digits left for the far tails.
        is_far = want.abs() > 4 * want.square().mean().sqrt()
        is_near |= (
            is_far & ((got - want).abs() <= 0.05 * want.abs()) & (is_far.sum() * 1e3 < want.numel())
        )
        assert is_near.all(), f"{name}: other numbers, by {(got - want).abs().max() / size:.2g}"


def assert_replays(make, seed=7, roundings=16, **options):
    """Returns the model that `build` gives. A chain of folded steps needs more `roundings`."""
    model, draws = _built(make, seed, **options)
    assert_agree(model, _eager(make, seed, draws), roundings)
    return model
