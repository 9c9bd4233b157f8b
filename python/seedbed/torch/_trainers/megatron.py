"""Megatron-core, which says where each piece lies in a module's `sharded_state_dict`."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch

from ..._library import Error
from .._slots import Slot, is_wrapper, slots_of
from . import dtensor
from .place import Master, Place, nothing, replaced, whole_place

_PADDING_PER_RANK = 128  # rows of a vocabulary, by Megatron's default
# A layer's or an expert's. Transformer Engine calls its experts' tensors weight0, weight1...
_NUMBER = re.compile(r"(\w+\.)(\d+)(?=\.)|\b(weight|bias)(\d+)$")


def roots(module: torch.nn.Module) -> Iterator[Any]:
    """The outermost modules that can account for their tensors."""
    if "megatron.core" not in sys.modules:
        return
    is_own = any(each.__module__.startswith("megatron.core.") for each in type(module).__mro__)
    if is_own and hasattr(module, "sharded_state_dict") and not is_wrapper(module):
        yield module
    else:
        for child in module.children():
            yield from roots(child)


def _shards(root: Any) -> dict[str, list[Any]]:
    from megatron.core.dist_checkpointing.dict_utils import nested_values
    from megatron.core.dist_checkpointing.mapping import ShardedTensor, apply_factories

    # The group only numbers a checkpoint's replicas, and a program may have no global one.
    state = root.sharded_state_dict(metadata={"dp_cp_group": None})
    apply_factories(state)
    return {
        name: [each for each in nested_values([value]) if isinstance(each, ShardedTensor)]
        for name, value in state.items()
    }


def _global_numbers(name: str, shard: Any) -> dict[str, int]:
    """For each start of a name that ends in a rank's own number of a layer or an expert. The key of
    the checkpoint has the global number, or else the next of its leading axes has."""
    leading, key = list(shard.global_offset[: shard.prepend_axis_num]), shard.key
    numbers = {}
    for found in _NUMBER.finditer(name):
        if found[1] and (kept := re.search(rf"\b{re.escape(found[1])}(\d+)\.", key)):
            numbers[name[: found.end()]], key = int(kept[1]), key[kept.end() :]
        elif leading:
            numbers[name[: found.end()]] = leading.pop(0)
    if leading:
        raise Error(f"Megatron stacks it in {shard.key!r}, and its own name has no number for that")
    return numbers


def _renumbered(name: str, numbers: dict[str, int]) -> str:
    def new(found: re.Match[str]) -> str:
        return f"{found[1] or found[3]}{numbers.get(name[: found.end()], found[2] or found[4])}"

    return _NUMBER.sub(new, name)


def _place(tensor: torch.Tensor, shards: list[Any]) -> Place:
    first = shards[0]
    shape = tuple(first.global_shape[first.prepend_axis_num :])
    if len({shard.key for shard in shards}) > 1 and all(
        shard.global_shape[shard.prepend_axis_num :] == shard.data.shape for shard in shards
    ):
        return whole_place(tensor)  # which a checkpoint only splits
    pieces = []
    for shard in shards:
        corner, out = shard.global_offset[shard.prepend_axis_num :], shard.data
        is_view = out.untyped_storage() is tensor.untyped_storage()
        is_same = (shard.key, shard.global_shape) == (first.key, first.global_shape)
        if is_view and is_same and out.ndim == len(shape) == tensor.ndim:
            pieces.append((tuple((a, a + n) for a, n in zip(corner, out.shape, strict=True)), out))
    if sum(out.numel() for _, out in pieces) != tensor.numel():
        raise Error(f"Megatron does not give it as pieces of one tensor, {first.key!r}; use boxes=")
    ranks = shape[0] // max(len(tensor), 1) if first.allow_shape_mismatch else 0
    return Place(shape, pieces, _PADDING_PER_RANK * ranks)


def _is_copy(shard: Any) -> bool:
    """Of another pipeline stage's tensor, as the last stage's tied embedding is."""
    return isinstance(shard.replica_id, tuple) and shard.replica_id[0] != 0


def _check_split(root: Any, places: dict[int, Place | Error]) -> None:
    """Megatron takes whatever a plain container holds for replicated."""
    for module in root.modules():
        group = vars(module).get("tp_group")
        for tensor in module._parameters.values() if group and group.size() > 1 else ():
            place, is_split = places.get(id(tensor)), getattr(tensor, "tensor_model_parallel", 0)
            if is_split and isinstance(place, Place) and place.shape == tensor.shape:
                reason = "it is split between ranks, and sharded_state_dict says that it is whole"
                places[id(tensor)] = Error(f"{reason}; use boxes=")


def _survey(root: Any, places: dict[int, Place | Error]) -> Iterator[tuple[Slot, str]]:
    """Each slot of a module, with the name that it has there on a single rank."""
    attributes: list[Slot] = []
    slots = slots_of(root, attributes)
    if any(dtensor.is_distributed(slot.tensor) for slot in slots):
        reason = Error("FSDP has cut Megatron's pieces again; fill the model before that")
        places.update((id(slot.tensor), reason) for slot in slots)
        return
    shards, numbers, copies = _shards(root), dict[str, int](), {}
    for name, tensor, *_ in slots:
        if own := shards.get(name):
            try:
                numbers |= _global_numbers(name, own[0])
                places[id(tensor)] = _place(tensor, own)
            except Error as failure:
                places[id(tensor)] = failure
            if _is_copy(own[0]):
                copies[name] = own[0].key
    _check_split(root, places)
    for slot in slots + attributes:
        yield slot, copies.get(slot.name) or _renumbered(slot.name, numbers)


def survey(
    model: torch.nn.Module, slots: list[Slot], places: dict[int, Place | Error]
) -> list[Slot]:
    """Adds to the places, and returns the slots under their names in the whole model."""
    changes = {
        (id(slot.holder), slot.key): (slot.name, name, getattr(root, "vp_stage", None) is not None)
        for root in roots(model)
        for slot, name in _survey(root, places)
        if slot.holder is not None
    }

    def renamed(slot: Slot) -> Slot:
        old, new, is_chunk = changes.get((id(slot.holder), slot.key), ("", "", False))
        prefix = slot.name.removesuffix(old)
        # Which of a rank's chunks holds a layer depends on the number of ranks.
        return slot._replace(name=(re.sub(r"\b\d+\.$", "", prefix) if is_chunk else prefix) + new)

    return list(map(renamed, slots)) if changes else slots


def masters(tensor: Any) -> list[Master]:
    own = vars(tensor)
    if "main_param" in own:
        return [Master(tensor, None if own.get("main_param_sharded") else own["main_param"])]
    # Transformer Engine keeps this beside a float8 weight, for the optimizer to start from.
    start = own.get("_high_precision_init_val")
    return [] if start is None else [Master(tensor, start)]


def check_traceable(model: torch.nn.Module) -> None:
    for root in roots(model):
        config = getattr(root, "config", None)
        for name in ("use_cpu_initialization", "perform_initialization"):
            if not getattr(config, name, True):
                raise Error(
                    f"trace needs {name}=True in Megatron's config, with which each layer "
                    "initialises its whole matrix; the model to fill can be built without",
                    "invalid_layout",
                )


def shared_embeddings(model: torch.nn.Module) -> dict[int, tuple[Any, bool]]:
    """The function that initialises each embedding that stages share, and whether it is a copy."""
    return {
        id(weight): (
            getattr(root.config, "embedding_init_method", None) or root.config.init_method,
            getattr(weight, "shared", False),
        )
        for root in roots(model)
        for weight in root.parameters()
        if getattr(weight, "shared_embedding", False)
    }


@contextlib.contextmanager
def built_alone() -> Iterator[None]:
    """The last stage gets its tied embedding through an all_reduce, which would need numbers."""
    if "megatron.core" not in sys.modules:
        yield
        return
    from megatron.core.models.common.language_module.language_module import LanguageModule

    original = LanguageModule.setup_embeddings_and_output_layer

    def set_up(module: Any) -> None:
        with replaced(torch.distributed, "all_reduce", nothing):
            original(module)

    with replaced(LanguageModule, "setup_embeddings_and_output_layer", set_up):
        yield
