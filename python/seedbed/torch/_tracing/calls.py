"""One call of one of PyTorch's operators."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import torch

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def tensors_in(items: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for item in items:
        if isinstance(item, torch.Tensor):
            found.append(item)
        elif isinstance(item, list | tuple):
            found += tensors_in(item)
    return found


def swapped(arguments: Arguments, kind: type, swap: Callable[[Any], Any]) -> Arguments:
    """With something else in place of each argument of that kind, in lists too."""

    def new(old: Any) -> Any:
        if isinstance(old, list):
            return [new(each) for each in old]
        return swap(old) if isinstance(old, kind) else old

    args, kwargs = arguments
    return tuple(map(new, args)), {key: new(each) for key, each in kwargs.items()}


class Call:
    def __init__(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.operator, self.args, self.kwargs = operator, args, kwargs
        self.name: str = operator.overloadpacket.__name__.rstrip("_")
        self.tensors = tensors_in((*args, *kwargs.values()))

    @cached_property
    def named(self) -> dict[str, Any]:
        schema = self.operator._schema.arguments
        given = zip((each.name for each in schema), self.args, strict=False)
        return {each.name: each.default_value for each in schema} | dict(given) | self.kwargs

    @cached_property
    def written(self) -> list[torch.Tensor]:
        schema = self.operator._schema.arguments
        names = [each.name for each in schema if each.alias_info and each.alias_info.is_write]
        if "running_mean" in self.named and self.named.get("training", True):
            names += ["running_mean", "running_var"]  # batch norm's schemas do not own up to it
        return tensors_in(self.named[name] for name in names)

    @property
    def sources(self) -> list[torch.Tensor]:
        """The tensors whose elements it may read."""
        return self.tensors[1:] if self.name == "copy" else self.tensors

    def run(self) -> Any:
        return self.operator(*self.args, **self.kwargs)
