"""Noticing writes that no operator shows: through a pointer, by compiled code, or on a thread."""

import ctypes
import zlib

import torch

# It has a signalling NaN in each float dtype. Any arithmetic changes that, and any read spreads it.
_UNWRITTEN = bytes.fromhex("01fd81ff81fff1ff")
_HEADS = [ctypes.c_char * size for size in range(len(_UNWRITTEN) + 1)]

Seal = bytes | int


def _head(storage: torch.UntypedStorage) -> "ctypes.Array[ctypes.c_char]":
    return _HEADS[min(storage.nbytes(), len(_UNWRITTEN))].from_address(storage.data_ptr())


def seal_of(storage: torch.UntypedStorage, is_whole: bool) -> Seal:
    """Its first bytes, or a checksum of all of them."""
    if not is_whole:
        return _head(storage).raw
    return zlib.crc32((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()))


def mark_unwritten(storage: torch.UntypedStorage) -> Seal:
    head = _head(storage)
    head.raw = seal = _UNWRITTEN[: len(head)]
    return seal
