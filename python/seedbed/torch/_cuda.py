"""Filling CUDA tensors on their own device, as seedbed_cuda.h declares it."""

import ctypes
import warnings
from ctypes import c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache

import torch

from .._library import Error, Shard, fallible
from .._plan import Plan

_check = fallible("sb_cuda_check", c_void_p, c_int)
_shards_fill = fallible(
    "sb_cuda_shards_fill", c_void_p, c_size_t, c_void_p, c_uint64, c_uint, c_int, c_void_p
)


def obstacle(device: torch.device) -> str | None:
    """Why the device cannot fill its own tensors, or None if it can."""
    if torch.version.hip:
        return 'this PyTorch is built for ROCm, so its "cuda" devices are not NVIDIA\'s'
    try:
        _check(None, device.index)
    except Error as error:
        return str(error)
    return None


@cache
def _warn_once(reason: str) -> None:
    message = f"seedbed is filling on the CPU and copying, which is slower: {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def fill(plan: Plan, shards: "ctypes.Array[Shard]", seed: int, device: torch.device) -> bool:
    """Queues the shards on PyTorch's current stream, or returns False if the device cannot."""
    if reason := obstacle(device):
        _warn_once(reason)
        return False
    stream = torch.cuda.current_stream(device).cuda_stream
    threads = torch.get_num_threads()
    _shards_fill(shards, len(shards), plan._handle, seed, threads, device.index, stream)
    return True
