"""The functions of torch.nn.init that reach the dispatcher as loops and factorisations."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any

import torch

from .distributions import RANDOM_KINDS, Init
from .draws import Recipe
from .exits import unwatched
from .recorder import current_heap
from .values import Given

# The tensors that a function fills, in order. Empty for arguments that it should refuse itself.
Fills = list[tuple[torch.Tensor, Init]]


def _truncated_normal(
    tensor: torch.Tensor, mean: float, std: float, a: float, b: float, generator: object = None
) -> Fills:
    init = {"type": "truncated_normal", "mean": float(mean), "std": float(std)}
    return [(tensor, init | {"low": float(a), "high": float(b)})] if std > 0 and a < b else []


def _orthogonal(tensor: torch.Tensor, gain: float = 1, generator: object = None) -> Fills:
    if tensor.ndim < 2 or tensor.numel() > 1 << 28:  # more than a plan's matrix may have
        return []
    view = [1, tensor.shape[0], 1, tensor.numel() // tensor.shape[0]]
    return [(tensor, {"type": "orthogonal", "gain": abs(float(gain)), "view": view})]


def _sparse(
    tensor: torch.Tensor, sparsity: float, std: float = 0.01, generator: object = None
) -> Fills:
    if tensor.ndim != 2 or not (0 <= sparsity <= 1 and std > 0):
        return []
    rest = {"type": "normal", "mean": 0.0, "std": float(std)}
    view = [1, tensor.shape[0], 1, tensor.shape[1]]
    return [(tensor, {"type": "sparse", "sparsity": float(sparsity), "init": rest, "view": view})]


def _dirac(tensor: torch.Tensor, groups: int = 1) -> Fills:
    if tensor.ndim not in (3, 4, 5) or tensor.shape[0] % groups:
        return []
    middle: tuple[Any, ...] = (..., *(size // 2 for size in tensor.shape[2:]))
    centre = tensor.detach()[middle]
    view = [groups, tensor.shape[0] // groups, 1, tensor.shape[1]]
    return [
        (tensor, {"type": "constant", "value": 0.0}),
        (centre, {"type": "diagonal", "gain": 1, "view": view}),
    ]


_DESCRIPTIONS: dict[str, Callable[..., Fills]] = {
    "_no_grad_trunc_normal_": _truncated_normal,
    "orthogonal_": _orthogonal,
    "sparse_": _sparse,
    "dirac_": _dirac,
}

_FUNCTIONS = {name: getattr(torch.nn.init, name) for name in _DESCRIPTIONS}
_ORIGINALS = {
    name: FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
    for name, function in _FUNCTIONS.items()
}
_SIGNATURES = {name: inspect.signature(function) for name, function in _ORIGINALS.items()}


def _refill(
    name: str, given: dict[str, Any], out: torch.Tensor, generator: torch.Generator
) -> None:
    _ORIGINALS[name](out, **given, generator=generator)


def call(name: str, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Stands in for one of the functions, on every thread."""
    if heap := current_heap():
        with unwatched():
            is_described = heap.can_describe(tensor) and tensor.is_floating_point()
            fills = _DESCRIPTIONS[name](tensor, *args, **kwargs) if is_described else []
            heap.note_scalars((*args, *kwargs.values()))
            for each, init in fills:
                if init["type"] in RANDOM_KINDS:
                    given = _SIGNATURES[name].bind(None, *args, **kwargs).arguments
                    generator, rest = given.pop("generator", None), list(given.items())[1:]
                    recipe = Recipe.of(each, init, partial(_refill, name, dict(rest)))
                    heap.fill(each, recipe, generator)
                else:
                    heap.fill(each, Given(init))
        if fills:
            return tensor
    return _ORIGINALS[name](tensor, *args, **kwargs)


@contextlib.contextmanager
def intercepted() -> Iterator[None]:
    """Replaces the functions' code and not their names, since many libraries have imported them."""
    before = {name: function.__code__ for name, function in _FUNCTIONS.items()}
    try:
        for name, function in _FUNCTIONS.items():
            module = f"__import__('sys').modules[{__name__!r}]"
            function.__code__ = eval(f"lambda *a, **k: {module}.call({name!r}, *a, **k)").__code__
        yield
    finally:
        for name, function in _FUNCTIONS.items():
            function.__code__ = before[name]
