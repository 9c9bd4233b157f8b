"""Tensors that a module keeps outside its parameters and buffers, where `to_empty` misses them."""

from collections.abc import Collection, Mapping

import torch

from ._fill import PLAIN
from ._slots import Complaints, Slot

Attribute = tuple[Slot, torch.Tensor]  # and the values that it is to have


def _obstacle(slot: Slot, table: torch.Tensor | None) -> str | None:
    if type(slot.tensor) not in PLAIN or table is None:
        return "a plain attribute whose values this plan lacks, or that hang on what is kept"
    if table.shape != slot.tensor.shape:
        return f"its shape is {list(slot.tensor.shape)}, and it was {list(table.shape)} when traced"
    if slot.tensor.is_meta and slot.holder is None:
        return "a plain attribute on the meta device, in a tuple"
    return None


def to_restore(
    named: list[tuple[Slot, str]],
    tables: Mapping[str, torch.Tensor],
    random: Collection[str],
    draws_all: bool,
    complaints: Complaints,
) -> list[Attribute]:
    """Those that have no values, and those whose values must follow the seed. A random one may
    come from the weights, so it stays as it is unless all of those are drawn."""
    found = []
    for slot, name in named:
        table = tables.get(name) if draws_all or name not in random else None
        if slot.tensor.is_meta:
            is_wanted = table is None or not table.is_meta
        else:
            is_wanted = draws_all and name in random
        if is_wanted and (obstacle := _obstacle(slot, table)):
            advice = "use the plan that trace returns, make it a buffer, or leave it with skip="
            complaints.add(slot.name, f"{obstacle}; {advice}")
        elif is_wanted:
            found.append((slot, tables[name]))
    return found


@torch.inference_mode(False)
def place(attributes: list[Attribute], device: torch.device | str | int) -> None:
    """Puts copies of the values where those tensors were, one for each of them."""
    new: dict[int, torch.Tensor] = {}
    for (_, old, _, holder, key), values in attributes:
        if id(old) not in new:
            made = torch.empty_like(old, device=device).copy_(values.detach())
            new[id(old)] = made.requires_grad_(old.requires_grad)
        if holder is not None:
            holder[key] = new[id(old)]
