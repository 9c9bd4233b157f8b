"""libseedbed, as seedbed.h declares it. ctypes releases the GIL for each call."""

import ctypes
import itertools
import os
import threading
from array import array
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from ctypes import POINTER, c_char, c_char_p, c_double, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

library = ctypes.CDLL(
    os.environ.get("SEEDBED_LIBRARY") or str(Path(__file__).with_name("libseedbed.so"))
)

ID_SIZE = 33
MOST_LAYOUT_BYTES = 256 << 20
MOST_THREADS = 1024

_CODES = (
    "ok",
    "invalid_json",
    "invalid_layout",
    "invalid_argument",
    "invalid_file",
    "not_found",
    "too_large",
    "mismatch",
    "no_memory",
    "no_space",
    "io_error",
    "cancelled",
)


class Error(ValueError):
    """A failure. `code` and `pointer` are those of the daemon's problems."""

    def __init__(self, message: str, code: str = "invalid_argument", pointer: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.pointer = pointer


def listed(names: Sequence[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


class _Failure(ctypes.Structure):
    _fields_ = (("status", c_int), ("message", c_char * 1024), ("pointer", c_char * 256))


class PlanInfo(ctypes.Structure):
    _fields_ = (
        ("seed", c_uint64),
        ("dtype", c_char_p),
        ("tensor_count", c_size_t),
        ("unsaved_count", c_size_t),
        ("element_count", c_uint64),
        ("byte_count", c_uint64),
        ("sources", POINTER(c_size_t)),
        ("source_count", c_size_t),
        ("computed_seed", c_uint64),
    )


class TensorInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("key", c_char_p),
        ("dtype", c_char_p),
        ("aliases", POINTER(c_char_p)),
        ("alias_count", c_size_t),
        ("shape", POINTER(c_uint64)),
        ("rank", c_size_t),
        ("element_count", c_uint64),
        ("part_count", c_size_t),
        ("has_orthogonal", ctypes.c_bool),
        ("init", c_char * 192),
        ("last_part_init", c_char * 192),
        ("fan_in", c_double),
        ("fan_out", c_double),
        ("set_by", c_char_p),
        ("scaled_by", c_char_p),
        ("sources", POINTER(c_size_t)),
        ("source_count", c_size_t),
        ("is_view", ctypes.c_bool),
        ("is_computed", ctypes.c_bool),
    )


class Shard(ctypes.Structure):
    _fields_ = (
        ("tensor", c_size_t),
        ("box", c_void_p),
        ("dtype", c_char_p),
        ("out", c_void_p),
        ("size", c_uint64),
    )


_IsRequested = ctypes.CFUNCTYPE(ctypes.c_bool, c_void_p)


class Cancel(ctypes.Structure):
    _fields_ = (("is_requested", _IsRequested), ("context", c_void_p))


def plain(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """A function that cannot fail."""
    return ctypes.CFUNCTYPE(result, *arguments)((name, library))


_use_cancel = plain("sb_use_cancel", c_void_p, POINTER(Cancel))


class _SignalWatch:
    """Lets Ctrl-C stop a call. Python runs signal handlers only on its main thread, and only while
    it runs bytecode, so the library's cancel gives it some to run.

    The cancel is a generator because that resumes inside its `try`. A function would raise
    KeyboardInterrupt before its first line, where ctypes prints an exception and drops it.
    """

    def __init__(self) -> None:
        self.thread: int | None = None
        self.raised: BaseException | None = None

    def _answers(self) -> Generator[bool, None, None]:
        try:
            for _ in itertools.repeat(None):
                yield False
        except GeneratorExit:
            return
        except BaseException as raised:
            self.raised = raised
        while True:
            yield True

    def start(self) -> None:
        """The cancel stays for later calls, so that a short one pays nothing for it."""
        answers = self._answers()
        next(answers)
        cancel = Cancel(_IsRequested(answers.send))
        _use_cancel(cancel)
        self._cancel, self.thread = cancel, threading.get_ident()

    def pass_on(self) -> None:
        raised, self.raised = self.raised, None
        self.start()
        if raised is not None:
            raise raised


_watch = _SignalWatch()


def fallible(name: str, *arguments: Any) -> Callable[..., None]:
    """A function that takes an sb_error after these arguments, as one that raises."""
    function = plain(name, c_int, *arguments, POINTER(_Failure))

    def call(*values: Any) -> None:
        failure = _Failure()
        thread = threading.get_ident()
        if thread != _watch.thread and thread == threading.main_thread().ident:
            _watch.start()
        has_failed = function(*values, failure)
        if _watch.raised is not None and thread == _watch.thread:
            _watch.pass_on()
        if has_failed:
            message, pointer = (
                text.decode(errors="replace") for text in (failure.message, failure.pointer)
            )
            raise Error(message, _CODES[failure.status], pointer)

    return call


_Info = TypeVar("_Info", bound=ctypes.Structure)


def query(name: str, kind: type[_Info], *arguments: Any) -> Callable[..., _Info]:
    """A function that stores an `_info` struct, as one that returns it."""
    function = plain(name, None, POINTER(kind), c_size_t, *arguments)
    size = ctypes.sizeof(kind)

    def describe(*values: Any) -> _Info:
        info = kind()
        function(info, size, *values)
        return info

    return describe


free = plain("sb_free", None, c_void_p)
plan_parse = fallible("sb_plan_parse", c_void_p, c_char_p, c_size_t)
plan_free = plain("sb_plan_free", None, c_void_p)
plan_text = fallible("sb_plan_text", c_void_p, c_char_p, c_void_p)
plan_describe = query("sb_plan_query", PlanInfo, c_void_p)
tensor_describe = query("sb_tensor_query", TensorInfo, c_void_p, c_size_t)
_tensor_query = plain("sb_tensor_query", None, c_void_p, c_size_t, c_void_p, c_size_t)
tensor_find = fallible("sb_tensor_find", c_void_p, c_void_p, c_char_p)
shard_slice = fallible("sb_shard_slice", c_void_p, c_void_p, c_void_p, c_size_t, c_char_p)
shards_fill = fallible("sb_shards_fill", c_void_p, c_size_t, c_void_p, c_uint64, c_uint)


def tensor_heads(plan: c_void_p, numbers: Iterable[int]) -> Iterator[TensorInfo]:
    """One struct, filled for each tensor in turn, up to the texts that are slow to write."""
    info, size = TensorInfo(), TensorInfo.init.offset
    address = ctypes.addressof(info)
    for number in numbers:
        _tensor_query(address, size, plan, number)
        yield info


def c_string(text: str) -> bytes:
    if "\0" in text:
        raise Error(f"{text!r} cannot hold a NUL")
    return text.encode()


def take_text(pointer: c_void_p) -> str:
    """The text that the library handed over, which is then freed."""
    try:
        return ctypes.string_at(pointer).decode()
    finally:
        free(pointer)


Box = tuple[tuple[int, int], ...]
# A tensor's index in the plan, its box or None for all of it, a dtype, an address and a byte count.
ShardFields = tuple[int, Box | None, str, int, int]


@cache
def _dtype_name(dtype: str) -> "tuple[int, ctypes.Array[c_char]]":
    name = ctypes.create_string_buffer(c_string(dtype))
    return ctypes.addressof(name), name


def pack(shards: Sequence[ShardFields]) -> "ctypes.Array[Shard]":
    """An array of sb_shard, with the boxes after it. Setting fields would take ten times longer."""
    words: list[int] = []
    bounds: list[int] = []
    boxed: list[tuple[int, int]] = []
    for tensor, box, dtype, address, size in shards:
        if box:
            boxed.append((len(words) + 1, len(bounds)))
            for span in box:
                bounds += span
        words += (tensor, 0, _dtype_name(dtype)[0], address, size)
    memory = array("Q", words + bounds)
    for field, bound in boxed:
        memory[field] = memory.buffer_info()[0] + (len(words) + bound) * memory.itemsize
    return (Shard * len(shards)).from_buffer(memory)
