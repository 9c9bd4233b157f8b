"""Importing this gives PyTorch CUDA tensors on the mock driver, so that `init_` can run on them.

Such a tensor is CPU memory that says it is on a device, and the driver accepts no other. The driver
does its work only when a stream is waited for. An operation on such a tensor waits for the current
stream alone, so a fill that went to another stream is not seen.
"""

import contextlib
import ctypes
from ctypes import byref, c_bool, c_int, c_size_t, c_void_p

import pytest
import torch
from torch.utils._pytree import tree_leaves

DEVICE_COUNT = 4  # those of mock.h that work
FREE_BYTES = 1 << 30

driver = ctypes.CDLL("libcuda.so.1")
driver.cuInit(0)

# Each storage that is on a device, by its identity, with that device. None is ever freed, since
# work may be queued on it.
placed = {}


def device_of(tensor):
    return placed.get(id(tensor.untyped_storage()), (None, None))[1]


@ctypes.CFUNCTYPE(c_bool, c_int, c_size_t, c_size_t)
def is_lent(index, address, size):
    return any(
        device.index == index and 0 <= address - storage.data_ptr() <= storage.nbytes() - size
        for storage, device in placed.values()
    )


driver.mock_borrow(is_lent)


def index_of(device):
    return (device if isinstance(device, int) else torch.device(device or "cuda").index) or 0


@contextlib.contextmanager
def context_of(index):
    device, context = c_int(), c_void_p()
    driver.cuDeviceGet(byref(device), index)
    driver.cuDevicePrimaryCtxRetain(byref(context), device)
    driver.cuCtxPushCurrent_v2(context)
    yield
    driver.cuCtxPopCurrent_v2(byref(context))


class Stream:
    def __init__(self, device, is_default=False):
        self.index, handle = index_of(device), c_void_p()
        if not is_default:
            with context_of(self.index):
                driver.cuStreamCreate(byref(handle), 1)
        self.cuda_stream = handle.value or 0

    def synchronize(self):
        with context_of(self.index):
            driver.cuStreamSynchronize(c_void_p(self.cuda_stream))


current = [Stream(index, is_default=True) for index in range(DEVICE_COUNT)]


@contextlib.contextmanager
def using(stream):
    before, current[stream.index] = current[stream.index], stream
    yield
    current[stream.index] = before


def is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda"))


class Placement(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "pin_memory"}
        inputs = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        source = next(filter(None, map(device_of, inputs)), None)
        answers = {"device": source, "is_cuda": True, "is_cpu": False}
        asked = getattr(getattr(function, "__self__", None), "__name__", None)
        if source and asked in answers:
            return answers[asked]
        if source:
            current[source.index].synchronize()

        if function is torch.Tensor.cpu:
            function, args = torch.Tensor.to, (*args, "cpu")
        named = kwargs.get("device")
        if function is torch.Tensor.to and len(args) > 1 and is_device(args[1]):
            named = args[1]
        target = torch.device(named) if named else source
        if not named or "cuda" not in (target.type, source and source.type):
            result = function(*args, **kwargs)
        elif function is torch.Tensor.to:
            kwargs.pop("device", None)
            rest = [each for each in args[1:] if not is_device(each)]
            result = args[0].to("cpu", *rest, **kwargs | {"copy": True})
        else:
            result = function(*args, **kwargs | {"device": "cpu"})

        old = {id(each.untyped_storage()) for each in inputs}
        for each in tree_leaves(result) if target and target.type == "cuda" else ():
            if isinstance(each, torch.Tensor) and id(storage := each.untyped_storage()) not in old:
                placed[id(storage)] = (storage, torch.device("cuda", index_of(target)))
        return result


vars(torch.cuda).update(
    Stream=Stream,
    _lazy_init=lambda: None,
    _sleep=lambda cycles: None,
    current_device=lambda: 0,
    current_stream=lambda device=None: current[index_of(device)],
    device_count=lambda: DEVICE_COUNT,
    empty_cache=lambda: None,
    get_allocator_backend=lambda: pytest.skip("the mock has none of PyTorch's allocators"),
    get_device_name=lambda device=None: f"Mock {index_of(device)}",
    is_available=lambda: True,
    mem_get_info=lambda device=None: (FREE_BYTES, FREE_BYTES),
    stream=using,
    synchronize=lambda device=None: current[index_of(device)].synchronize(),
)
Placement().__enter__()
