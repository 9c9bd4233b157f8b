"""What adapters answer with."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..._library import Box, Error

Piece = tuple[Box, torch.Tensor]  # a box of the whole tensor, and the local memory that holds it


class Place(NamedTuple):
    shape: tuple[int, ...]  # of the whole tensor
    pieces: list[Piece]
    most_padding: int = 0  # rows that the trainer may have added, which are not the model's

    def fitted(self, shape: tuple[int, ...]) -> tuple[list[Piece], list[torch.Tensor]]:
        """The pieces within a plan's tensor, and the padding beyond it."""
        is_padded = self.most_padding and self.shape[1:] == shape[1:] and len(shape) > 0
        if self.shape == shape:
            return self.pieces, []
        if not is_padded or self.shape[0] - shape[0] > self.most_padding:
            raise Error(f"its shape is {list(self.shape)}, and the plan's is {list(shape)}")
        pieces, padding = [], []
        for ((start, stop), *rest), out in self.pieces:
            count = max(0, min(stop, shape[0]) - start)
            pieces += [(((start, start + count), *rest), out[:count])] if count else []
            padding.append(out[count:])
        return pieces, padding


class Master(NamedTuple):
    """Some of a tensor's elements, and an optimizer's copy of them if that can be read."""

    held: torch.Tensor
    copy: torch.Tensor | None


@dataclass
class Watcher:
    """Between a trace and the adapters."""

    describe: Callable[[torch.Tensor], object]  # differs once the tensor has been written
    is_stand_in: bool = False  # whether the traced model lacks a trainer's partitioning


def whole_place(tensor: torch.Tensor) -> Place:
    return Place(tuple(tensor.shape), [(tuple((0, size) for size in tensor.shape), tensor)])


def flat_pieces(shape: Sequence[int], start: int, flat: torch.Tensor) -> Iterator[Piece]:
    """For a row-major range of the whole tensor, in at most two boxes for each axis."""
    weights = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if not shape and len(flat):
        yield (), flat.view(())
    while shape and len(flat):
        index = [start // weight % size for weight, size in zip(weights, shape, strict=True)]
        axis = next(a for a, w in enumerate(weights) if start % w == 0 and w <= len(flat))
        count = min(shape[axis] - index[axis], len(flat) // weights[axis])
        sizes, length = [1] * axis + [count, *shape[axis + 1 :]], count * weights[axis]
        box = tuple((at, at + size) for at, size in zip(index, sizes, strict=True))
        yield box, flat[:length].view(sizes)
        start, flat = start + length, flat[length:]


@contextlib.contextmanager
def replaced(owner: Any, name: str, stand_in: Callable[..., Any]) -> Iterator[None]:
    """Puts something in place of a library's function, for this thread's calls."""
    from unittest.mock import patch  # slow to import, and init_ can do without

    original, thread = getattr(owner, name), threading.get_ident()

    def either(*args: Any, **kwargs: Any) -> Any:
        return (stand_in if threading.get_ident() == thread else original)(*args, **kwargs)

    with patch.object(owner, name, either):
        yield


def nothing(*_: object, **__: object) -> None:
    pass
