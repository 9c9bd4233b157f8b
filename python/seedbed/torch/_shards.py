"""Which box of a tensor this rank holds."""

import math
import sys
from typing import Any

import torch

from .._library import Box, Error


def is_distributed(tensor: torch.Tensor) -> bool:
    # Importing DTensor takes a second, and nobody can have one without it.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def _cutting_order(tensor: Any, axis: int) -> list[int]:
    """The mesh's axes that cut one of the tensor's, from the coarsest cut to the finest.

    FSDP cuts what tensor parallelism has cut, though it comes first in the mesh. It says so with a
    stride: the number of pieces that are made before its own.
    """
    order: list[int] = []
    for mesh_axis, placement in reversed(list(enumerate(tensor.placements))):
        if placement.is_replicate() or placement.dim % tensor.ndim != axis:
            continue
        stride = getattr(placement, "split_factor", 1)
        pieces = [math.prod(map(tensor.device_mesh.size, order[:i])) for i in range(len(order) + 1)]
        if stride not in pieces:
            raise Error(f"{placement!r} gives a rank several ranges of one axis, and not one box")
        order.insert(pieces.index(stride), mesh_axis)
    return order


def local_box(tensor: Any) -> Box | None:
    """The box of a DTensor that `to_local` holds, or None if this rank is not in its mesh."""
    for placement in tensor.placements:
        if type(placement).__name__ not in ("Replicate", "Shard", "_StridedShard"):
            raise Error(f"the placement {placement!r} is neither a shard nor a replica")
    place = tensor.device_mesh.get_coordinate()
    if place is None:
        return None
    box = []
    for axis, stop in enumerate(tensor.shape):
        start = 0
        for mesh_axis in _cutting_order(tensor, axis):
            size = -((start - stop) // tensor.device_mesh.size(mesh_axis))  # as torch.chunk does
            start = min(start + place[mesh_axis] * size, stop)
            stop = min(start + size, stop)
        box.append((start, stop))
    shape = [stop - start for start, stop in box]
    if shape != list(tensor.to_local().shape):
        raise Error(
            f"its placements give this rank the shape {shape}, "
            f"and its local tensor has {list(tensor.to_local().shape)}"
        )
    return tuple(box)
