"""Plans, and their weights as NumPy arrays. NumPy is imported when it is first needed."""

from __future__ import annotations

import ctypes
import operator
import os
import stat
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _library as c
from ._library import Box, Error, ShardFields
from ._source import Source, layout_text, promised_id

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike, NDArray

Index = int | slice | EllipsisType

_NUMPY_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}


class Tensor(NamedTuple):
    """One of a plan's tensors."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    aliases: tuple[str, ...]
    number: int  # its place in the plan


def _plan_dtype(spelling: str) -> str | None:
    layout = {"tensors": [{"name": "x", "shape": [], "init": "zeros", "dtype": spelling}]}
    try:
        return Plan(layout)["x"].dtype
    except Error:
        return None


@lru_cache(typed=True)
def numpy_dtype(dtype: DTypeLike) -> tuple[np.dtype[Any], str]:
    """NumPy's type and its name. A layout's spellings win over NumPy's: "i8" is one byte."""
    import numpy as np

    name = _plan_dtype(dtype) if isinstance(dtype, str) else None
    if name == "bf16":
        try:
            import ml_dtypes
        except ImportError:
            raise Error('NumPy has no bf16; install ml_dtypes, or ask for dtype="f32"') from None
        dtype = ml_dtypes.bfloat16
    elif name:
        dtype = _NUMPY_KINDS.get(name[0], name[0]) + name[1:]
    try:
        found = np.dtype(dtype).newbyteorder("=")
    except TypeError:
        raise Error(
            f'dtype: expected a name such as "f32" or a NumPy type, got {dtype!r}'
        ) from None
    return found, found.name


def slice_text(index: str | Index | tuple[Index, ...]) -> str:
    if isinstance(index, str):
        return index
    if isinstance(index, tuple):
        return ",".join(map(slice_text, index)) or "..."
    if isinstance(index, slice):
        start, stop = index.start, index.stop
        text = f"{'' if start is None else start}:{'' if stop is None else stop}"
        return text if index.step in (None, 1) else f"{text}:{index.step}"
    return "..." if index is ... else str(operator.index(index))


def _whole_number(value: int, name: str, most: int) -> int:
    """ctypes would wrap a number that is out of range."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= value <= most:
        raise Error(f"{name}: expected an integer from 0 to {most}, got {value!r}")
    return operator.index(value)


def _write_whole(path: Path, data: bytes) -> None:
    old = path.stat() if path.exists() else None
    if old and not (stat.S_ISREG(old.st_mode) and os.access(path, os.W_OK)):
        path.write_bytes(data)  # a pipe or a device takes it as it is, and the rest raise
        return
    path = path.resolve()
    draft = path.with_name(f".{os.urandom(8).hex()}.seedbed-draft")
    try:
        with draft.open("xb") as file:
            if old:
                with suppress(OSError):  # only root may give a file away, and not all keep modes
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                    os.fchown(file.fileno(), -1, old.st_gid)
                    os.fchown(file.fileno(), old.st_uid, -1)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def checked_seed(seed: int) -> int:
    return _whole_number(seed, "seed", 2**64 - 1)


def checked_threads(threads: int | None) -> int:
    return _whole_number(threads, "threads", c.MOST_THREADS) if threads else 0


class Plan:
    """A layout, resolved. It never changes, so threads may share it, and it can be pickled.

    `source` is a path, a plan's URL, a dict, JSON text, or another plan.
    """

    def __init__(self, source: Source | Plan) -> None:
        text = layout_text(source.text if isinstance(source, Plan) else source)
        self._handle = ctypes.c_void_p()
        c.plan_parse(ctypes.byref(self._handle), text, len(text))
        # At exit another thread may still be filling.
        weakref.finalize(self, c.plan_free, self._handle).atexit = False
        self._info = c.plan_describe(self._handle)
        if (promised := promised_id(source)) and promised != self.id:
            raise Error(f"{source!r} gave the plan {self.id}, which is another", "mismatch")

    @property
    def seed(self) -> int:
        """The seed for calls that give none."""
        return int(self._info.seed)

    @property
    def dtype(self) -> str:
        return str(self._info.dtype.decode())

    @cached_property
    def id(self) -> str:
        """A hash of the plan's values. Ranks whose ids are equal fill the same model."""
        digits = ctypes.create_string_buffer(c.ID_SIZE)
        c.plan_text(None, digits, self._handle)
        return digits.value.decode()

    @property
    def text(self) -> str:
        """The canonical JSON, which the command and the daemon take as a layout."""
        text = ctypes.c_void_p()
        c.plan_text(ctypes.byref(text), None, self._handle)
        return c.take_text(text)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the text, so that other ranks read the old file or the new one, whole."""
        _write_whole(Path(path).expanduser(), self.text.encode())

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        """The tensors that a file holds, by name."""
        return self._describe_each(range(self._info.tensor_count))

    @cached_property
    def unsaved(self) -> Mapping[str, Tensor]:
        """The buffers that a file leaves out, by name."""
        first = self._info.tensor_count
        return self._describe_each(range(first, first + self._info.unsaved_count))

    def __getitem__(self, name: str) -> Tensor:
        """The tensor with this name or alias."""
        if known := vars(self).get("tensors", {}).get(name):
            return known  # type: ignore[no-any-return]
        number = ctypes.c_size_t()
        c.tensor_find(ctypes.byref(number), self._handle, c.c_string(name))
        return self._describe(number.value)

    def __contains__(self, name: str) -> bool:
        return name in self._by_any_name

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def numpy(
        self,
        name: str,
        seed: int | None = None,
        *,
        slice: str | Index | tuple[Index, ...] = "...",
        dtype: DTypeLike | None = None,
        threads: int | None = None,
    ) -> NDArray[Any]:
        """One tensor's weights, or a slice of them such as ":,512:1024" or `np.s_[:128]`."""
        import numpy as np

        tensor, text = self[name], slice_text(slice)
        box, shape = (None, tensor.shape) if text == "..." else self._cut(tensor, text)
        kind, kind_name = numpy_dtype(tensor.dtype if dtype is None else dtype)  # type: ignore[arg-type]
        out = np.empty(shape, kind)
        self._fill([(tensor.number, box, kind_name, out.ctypes.data, out.nbytes)], seed, threads)
        return out

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.text,)

    def __repr__(self) -> str:
        return f"<seedbed.Plan: {self._info.tensor_count} tensors, {self._info.byte_count} bytes>"

    # The rest is for the package's other modules.

    @cached_property
    def _by_any_name(self) -> Mapping[str, Tensor]:
        named = {**self.tensors, **self.unsaved}
        return named | {alias: each for each in named.values() for alias in each.aliases}

    def _seed(self, seed: int | None) -> int:
        return self.seed if seed is None else checked_seed(seed)

    def _fill(self, shards: Sequence[ShardFields], seed: int | None, threads: int | None) -> None:
        c.shards_fill(
            c.pack(shards), len(shards), self._handle, self._seed(seed), checked_threads(threads)
        )

    def _has_orthogonal(self, number: int) -> bool:
        return bool(c.tensor_describe(self._handle, number).has_orthogonal)

    def _is_computed(self, number: int) -> bool:
        """Whether the tensor holds for one seed only."""
        return bool(c.tensor_describe(self._handle, number).is_computed)

    def _sources(self, number: int) -> list[int]:
        """The numbers of the tensors that it views or is computed from, hidden ones too."""
        info = c.tensor_describe(self._handle, number)
        return list(info.sources[: info.source_count]) if info.source_count else []

    def _cut(self, tensor: Tensor, text: str) -> tuple[Box, list[int]]:
        """A slice's box, and its shape without the axes that it drops."""
        bounds = (ctypes.c_uint64 * (2 * len(tensor.shape)))()
        dropped = ctypes.c_uint32()
        c.shard_slice(bounds, ctypes.byref(dropped), self._handle, tensor.number, c.c_string(text))
        box = tuple(zip(bounds[::2], bounds[1::2], strict=True))
        return box, [b - a for axis, (a, b) in enumerate(box) if not dropped.value >> axis & 1]

    def _describe(self, number: int) -> Tensor:
        return self._describe_each(range(number, number + 1)).popitem()[1]

    def _describe_each(self, numbers: range) -> dict[str, Tensor]:
        tensors = {}
        for number, info in zip(numbers, c.tensor_heads(self._handle, numbers), strict=True):
            name, count = info.name.decode(), info.alias_count
            aliases = tuple(map(bytes.decode, info.aliases[:count])) if count else ()
            fields = name, tuple(info.shape[: info.rank]), info.dtype.decode(), aliases, number
            tensors[name] = tuple.__new__(Tensor, fields)  # which runs no Python code
        return tensors


def as_plan(plan: Plan | Source) -> Plan:
    return plan if isinstance(plan, Plan) else Plan(plan)
