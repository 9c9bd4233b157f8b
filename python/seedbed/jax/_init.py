"""A plan's weights as a tree of JAX arrays, with each device's box made alone."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec, Sharding
from jax.typing import DTypeLike

from .._library import Box, Error, ShardFields, listed
from .._plan import Plan, Tensor, as_plan, numpy_dtype
from .._source import Source

KEY_MARK = "#key:"  # between the name of a generator's state in `unsaved` and its kind, if typed
_ALIGNMENT = 64  # at which XLA takes a CPU buffer without copying it
# Small arrays are made together, so that all threads have work and the memory has huge pages.
_BATCH_BYTES = 64 << 20

Index = tuple[slice, ...] | None


@dataclass(eq=False)
class _Wanted:
    """An array that is yet to be made."""

    tensor: Tensor
    dtype: np.dtype[Any]
    sharding: Sharding | None

    def box(self, index: Index) -> Box:
        shape = self.tensor.shape
        cuts = index or [slice(None)] * len(shape)
        return tuple(cut.indices(n)[:2] for cut, n in zip(cuts, shape, strict=True))

    @cached_property
    def sizes(self) -> dict[Box, int]:
        """The bytes in each box of this process's devices. Replicas have the same box."""
        indices: Iterable[Index] = [None]
        if self.sharding:
            indices = self.sharding.addressable_devices_indices_map(self.tensor.shape).values()
        boxes = map(self.box, indices)
        return {box: math.prod(b - a for a, b in box) * self.dtype.itemsize for box in boxes}

    def array(self, memory: dict[Box, Any]) -> Any:
        def values(index: Index) -> Any:
            box = self.box(index)
            return memory[box].view(self.dtype).reshape([stop - start for start, stop in box])

        if not self.sharding:
            return jax.device_put(values(None))
        return jax.make_array_from_callback(self.tensor.shape, self.sharding, values, self.dtype)


def _batches(wanted: Iterable[_Wanted]) -> Iterator[list[_Wanted]]:
    batch: list[_Wanted] = []
    used = 0
    for each in wanted:
        size = sum(each.sizes.values())
        if batch and used + size > _BATCH_BYTES:
            yield batch
            batch, used = [], 0
        batch.append(each)
        used += size
    yield batch


def _made(plan: Plan, seed: int, batch: list[_Wanted]) -> dict[_Wanted, jax.Array]:
    room = np.empty(sum(n + _ALIGNMENT for each in batch for n in each.sizes.values()), np.uint8)
    address, used = room.ctypes.data, 0
    shards: list[ShardFields] = []
    memories: list[dict[Box, Any]] = []
    for each in batch:
        memories.append({})
        for box, size in each.sizes.items():
            used += -(address + used) % _ALIGNMENT
            shards.append((each.tensor.number, box, each.dtype.name, address + used, size))
            memories[-1][box] = room[used : used + size]
            used += size
    plan._fill(shards, seed, None)
    return {each: each.array(memory) for each, memory in zip(batch, memories, strict=True)}


def _filled(item: Any, arrays: dict[_Wanted, jax.Array]) -> Any:
    """Unlike JAX's own maps, it leaves a module's dicts in the plan's order."""
    if isinstance(item, dict):
        return {key: _filled(each, arrays) for key, each in item.items()}
    return arrays[item] if isinstance(item, _Wanted) else item


def _nested(leaves: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Dicts of dicts, cut at the dots of the names, as Flax has its parameters."""
    tree: dict[str, Any] = {}
    for name, leaf in leaves:
        *folders, last = name.split(".")
        place = tree
        for folder in folders:
            if not isinstance(place := place.setdefault(folder, {}), dict):
                break
        if not isinstance(place, dict) or last in place:
            raise Error(f"{name!r} does not nest beside the others; give shardings as a flat dict")
        place[last] = leaf
    return tree


def words_in(path: tuple[Any, ...]) -> list[str]:
    words: list[str] = []
    for step in path:
        if isinstance(key := getattr(step, "key", None), tuple):  # as flatten_dict makes them
            words += map(str, key)
        else:
            words.append(jax.tree_util.keystr((step,), simple=True))
    return words


def is_boxed(path: tuple[Any, ...]) -> bool:
    return path[-1:] == (jax.tree_util.GetAttrKey("value"),)


def _spellings(path: tuple[Any, ...]) -> list[str]:
    """What a plan may call a place in a tree. Flax adds a collection first, and a box last."""
    names = [".".join(words_in(each)) for each in [path, path[:-1]][: 1 + is_boxed(path)]]
    return names + [name.partition(".")[2] for name in names if "." in name or name == "params"]


def _on_devices(sharding: Sharding | PartitionSpec) -> Sharding:
    """A spec names no devices, nor does what `eval_shape` gives: they mean the current mesh's."""
    if isinstance(sharding, Sharding):
        if not isinstance(sharding, NamedSharding) or not isinstance(sharding.mesh, AbstractMesh):
            return sharding
        sharding = sharding.spec
    if (mesh := jax.sharding.get_mesh()).empty:
        raise ValueError(f"{sharding} names no devices; call init under jax.set_mesh")
    return NamedSharding(mesh, sharding)


class _Matcher:
    """Pairs the places in a tree with a plan's tensors."""

    def __init__(self, plan: Plan, seed: int, dtype: DTypeLike | None) -> None:
        self.plan, self.seed, self.dtype = plan, seed, dtype
        self.places: dict[str, str] = {}  # in the tree, by a name or alias in the plan
        self.empty: list[str] = []  # the places of None that the plan has nothing for

    @cached_property
    def modules(self) -> dict[str, list[Tensor]]:
        """The tensors below each prefix, which is empty or ends in a dot."""
        modules: dict[str, list[Tensor]] = {"": []}
        for name, tensor in self.plan.tensors.items():
            for end in (0, *(i + 1 for i, letter in enumerate(name) if letter == ".")):
                modules.setdefault(name[:end], []).append(tensor)
        return modules

    @cached_property
    def generators(self) -> dict[str, Tensor]:
        unsaved = self.plan.unsaved
        return {name.rpartition(KEY_MARK)[0]: unsaved[name] for name in unsaved if KEY_MARK in name}

    def generator(self, tensor: Tensor, sharding: Any) -> Any:
        """Each traced key is hashed with the seed, so that equal ones stay equal."""
        kind, salt = tensor.name.rpartition(KEY_MARK)[2], self.seed.to_bytes(8, "little")
        words = self.plan.numpy(tensor.name)
        for key in words.reshape(-1, (1, *words.shape)[-1]):
            key[:] = np.frombuffer(hashlib.shake_128(salt + key.tobytes()).digest(key.nbytes), "u4")
        state = jax.device_put(words)
        state = jax.random.wrap_key_data(state, impl=kind) if kind else state
        return state if sharding is None else jax.device_put(state, _on_devices(sharding))

    def claim(self, name: str, place: str) -> Tensor:
        if name in self.places:
            raise Error(f"{self.places[name]!r} and {place!r} would both get the plan's {name!r}")
        self.places[name] = place
        return self.plan._by_any_name[name]

    def array(self, tensor: Tensor, sharding: Any, dtype: Any = None) -> _Wanted:
        if dtype is None:
            is_default = tensor.dtype == self.plan.dtype and self.dtype is not None
            dtype = self.dtype if is_default else tensor.dtype
        try:
            if sharding is not None:
                sharding = _on_devices(sharding)
                sharding.shard_shape(tensor.shape)
        except (ValueError, IndexError) as refusal:
            raise Error(f"cannot shard {tensor.name!r}: {refusal}") from None
        return _Wanted(tensor, jax.dtypes.canonicalize_dtype(numpy_dtype(dtype)[0]), sharding)

    def subtree(self, path: tuple[Any, ...], leaf: Any) -> Any:
        """What goes in place of a leaf: one array, or all those under a module's name."""
        names = _spellings(path)
        place = names[is_boxed(path)]
        is_sharding = leaf is None or isinstance(leaf, Sharding | PartitionSpec)
        if not is_sharding and not hasattr(leaf, "shape"):
            if any(name in self.plan or f"{name}." in self.modules for name in names) or not path:
                raise TypeError(f"{place!r}: expected a Sharding or a shape, got {leaf!r}")
            return leaf  # such as an Equinox module's activation
        for name in names:
            if name in self.generators:
                sharding = leaf if is_sharding else getattr(leaf, "sharding", None)
                return self.generator(self.generators[name], sharding)
            if name in self.plan:
                tensor = self.claim(name, place)
                if is_sharding:
                    return self.array(tensor, leaf)
                if tuple(leaf.shape) != tensor.shape:
                    raise Error(
                        f"{name!r} has the shape {leaf.shape}, and the plan's is {tensor.shape}"
                    )
                return self.array(tensor, getattr(leaf, "sharding", None), leaf.dtype)
            if is_sharding and (prefix := name and f"{name}.") in self.modules:
                under = [self.claim(each.name, place) for each in self.modules[prefix]]
                return _nested((t.name.removeprefix(prefix), self.array(t, leaf)) for t in under)
        if leaf is not None:
            raise Error(f"the plan has no tensor {place!r}", "not_found")
        self.empty.append(place)
        return None


def init(
    plan: Plan | Source,
    seed: int | None = None,
    shardings: Any = None,
    *,
    dtype: DTypeLike | None = None,
    partial: bool = False,
) -> Any:
    """The plan's tensors as JAX arrays. A process makes only its own devices' boxes.

    Args:
        seed: by default the plan's.
        shardings: None or one Sharding gives dicts nested at the dots of the names. A tree gives a
            tree of its own structure. Each leaf stands for a tensor or a module, and is None, a
            Sharding, a PartitionSpec on the current mesh, or a ShapeDtypeStruct, whose dtype and
            sharding are taken. A None or a function that the plan has nothing for stays as it is.
        dtype: in place of the plan's.
        partial: lets the tree leave tensors out.
    """
    plan = as_plan(plan)
    seed = plan._seed(seed)
    matcher = _Matcher(plan, seed, dtype)
    leaves, structure = jax.tree.flatten_with_path(shardings, is_leaf=lambda it: it is None)
    items = [matcher.subtree(path, leaf) for path, leaf in leaves]
    placed = {plan._by_any_name[name].name for name in matcher.places}
    missing = [name for name in plan if name not in placed]
    if missing and matcher.empty:  # then that None may be a misspelt name, and not an empty place
        raise Error(f"the plan has no tensor {matcher.empty[0]!r}", "not_found")
    if missing and not partial:
        raise Error(f"shardings has no place for {listed(missing)}; add them, or pass partial=True")
    arrays: dict[_Wanted, jax.Array] = {}
    for batch in _batches(each for each in jax.tree.leaves(items) if isinstance(each, _Wanted)):
        arrays |= _made(plan, seed, batch)
    return jax.tree.unflatten(structure, [_filled(item, arrays) for item in items])
