"""Putting boxes of a plan's tensors into PyTorch's memory."""

import ctypes
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import torch

from .._base import BasedPlan
from .._library import Box, ShardFields, pack
from .._plan import Plan

DTYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint64: "u64",
    torch.uint32: "u32",
    torch.uint16: "u16",
    torch.uint8: "u8",
    torch.bool: "bool",
    torch.complex64: "c64",
}

# The types whose elements are really at `data_ptr`.
PLAIN = (torch.nn.Parameter, torch.Tensor)

STAGE_BYTES = 64 << 20
_ALIGNMENT = 64
_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.CDLL(None))
)

# A tensor's number in the plan, its box or None for all of it, and the tensor to hold that box.
Target = tuple[int, Box | None, torch.Tensor]


def _fields(targets: Iterable[Target]) -> list[ShardFields]:
    return [(n, box, DTYPES[out.dtype], out.data_ptr(), out.nbytes) for n, box, out in targets]


def direct(number: int, box: Box | None, out: torch.Tensor) -> ShardFields | None:
    """If the library can write straight to its memory."""
    is_plain = type(out) in PLAIN and out.is_cpu and out.layout is torch.strided
    if not (is_plain and out.is_contiguous() and (dtype := DTYPES.get(out.dtype))):
        return None
    if out.is_neg() or (dtype == "c64" and out.is_conj()):
        return None
    size = out.nbytes
    fits = out.storage_offset() * out.itemsize + size <= out.untyped_storage().nbytes()
    return (number, box, dtype, out.data_ptr(), size) if fits else None


def _pieces(number: int, box: Box, out: torch.Tensor) -> Iterator[Target]:
    """Cuts a target, along its first axes, into pieces that fit the stage."""
    size = out.numel() * out.element_size()
    if size <= STAGE_BYTES:
        yield number, box, out
        return
    axis = next(axis for axis, extent in enumerate(out.shape) if extent > 1)
    start = box[axis][0]
    for piece in torch.split(out, max(1, STAGE_BYTES * out.shape[axis] // size), axis):
        span = (start, start := start + piece.shape[axis])
        yield from _pieces(number, (*box[:axis], span, *box[axis + 1 :]), piece)


def _room(out: torch.Tensor) -> int:
    return math.ceil(out.numel() * out.element_size() / _ALIGNMENT) * _ALIGNMENT


def _batches(plan: Plan, targets: Sequence[Target]) -> Iterator[list[Target]]:
    batch: list[Target] = []
    used = 0
    for number, box, out in targets:
        target = (number, box or tuple((0, size) for size in out.shape), out)
        # Each piece of a tall orthogonal matrix would cost as much as all of it.
        is_cut = _room(out) > STAGE_BYTES and not plan._has_orthogonal(number)
        for piece in _pieces(*target) if is_cut else [target]:
            if batch and used + _room(piece[2]) > STAGE_BYTES:
                yield batch
                batch, used = [], 0
            batch.append(piece)
            used += _room(piece[2])
    if batch:
        yield batch


def staged(
    plan: Plan, targets: Sequence[Target], seed: int
) -> Iterator[tuple[Target, torch.Tensor]]:
    """Each piece of each target, with its weights in CPU memory that later pieces will reuse."""
    stage = None
    for batch in _batches(plan, targets):
        starts = list(accumulate((_room(out) for _, _, out in batch), initial=0))
        if stage is None or len(stage) < starts[-1]:
            is_pinned = any(out.is_cuda for _, _, out in targets)
            stage = torch.empty(starts[-1], dtype=torch.uint8, device="cpu", pin_memory=is_pinned)
        places = [
            (number, box, stage[start:].view(out.dtype)[: out.numel()].view(out.shape))
            for (number, box, out), start in zip(batch, starts, strict=False)
        ]
        plan._fill(_fields(places), seed, torch.get_num_threads())
        yield from zip(batch, (place for _, _, place in places), strict=True)


def same_bits(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    a, b = (
        each.to("cpu", actual.dtype).resolve_conj().resolve_neg().contiguous()
        for each in (actual, expected)
    )
    if type(a) in PLAIN and type(b) in PLAIN:
        return a.shape == b.shape and not _memcmp(a.data_ptr(), b.data_ptr(), a.nbytes)
    # The new last axis has a stride of 1, as a view of bytes needs, whatever the others have.
    return torch.equal(a.unsqueeze(-1).view(torch.uint8), b.unsqueeze(-1).view(torch.uint8))


def reach(tensor: torch.Tensor) -> int:
    """The bytes from the start of its first element to the end of its last."""
    if tensor.is_contiguous():
        return tensor.nbytes
    steps = (stride * (n - 1) for stride, n in zip(tensor.stride(), tensor.shape, strict=True))
    return (1 + sum(steps)) * tensor.itemsize


def has_memory(tensor: torch.Tensor) -> bool:
    """A storage can be resized under its tensors."""
    start, size = int(tensor.storage_offset()) * tensor.itemsize, reach(tensor)
    return not size or start + size <= tensor.untyped_storage().nbytes()


def may_repeat(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether two indices may have one address."""
    last = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size != 1 and stride <= last:
            return True
        last += stride * (size - 1)
    return False


def is_expanded(tensor: torch.Tensor) -> bool:
    """Whether some of its elements may be one in memory."""
    return not tensor.is_contiguous() and may_repeat(tensor.shape, tensor.stride())


def fits_expanded(out: torch.Tensor, values: torch.Tensor) -> bool:
    """Whether the values are equal wherever the tensor's elements are one."""
    trial = torch.empty_strided(out.shape, out.stride(), dtype=out.dtype, device="cpu")
    copy(trial, values)
    return same_bits(trial, values)


@torch.inference_mode()  # outside which a tensor made in that mode cannot be written
def copy(out: torch.Tensor, values: torch.Tensor) -> None:
    """`out.copy_`, which refuses an expanded tensor, such as BERT's positions."""
    once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in out.stride())
    out[once].copy_(values[once])


def rehearse(plan: Plan, targets: Sequence[Target], seed: int) -> None:
    """Raises what a fill would, for the seed or a dtype, and writes nothing of the model."""
    if isinstance(plan, BasedPlan):
        boxes: list[ShardFields] = [
            (n, box, DTYPES[out.dtype], 0, out.nbytes) for n, box, out in targets
        ]
        plan._check(boxes, seed, torch.get_num_threads())
        return
    scalar = torch.empty(1, dtype=torch.float64, device="cpu")
    shards: list[ShardFields] = [
        (
            number,
            ((0, 0),) * out.ndim,
            DTYPES[out.dtype],
            scalar.data_ptr(),
            0 if out.ndim else out.nbytes,
        )
        for number, _, out in targets
    ]
    plan._fill(shards, seed, 1)


def is_drawn(plan: Plan, number: int) -> bool:
    """Whether the plan alone gives a tensor, and no base has a say."""
    return not isinstance(plan, BasedPlan) or plan._is_drawn(number)


def fill(
    plan: Plan, targets: Sequence[Target], seed: int, known: Sequence[ShardFields] = ()
) -> None:
    """Call it without gradients. `known` is what `direct` has given for the first targets."""
    on_cpu = list(known)
    on_gpu: defaultdict[torch.device, list[Target]] = defaultdict(list)
    rest: list[Target] = []
    for target in targets[len(known) :]:
        number, _, out = target
        if fields := direct(*target):
            on_cpu.append(fields)
        else:
            is_dense = type(out) in PLAIN and out.is_cuda and out.is_contiguous()
            is_direct = is_dense and not (out.is_conj() or out.is_neg()) and is_drawn(plan, number)
            (on_gpu[out.device] if is_direct else rest).append(target)
    if (on_gpu or rest) and not isinstance(plan, BasedPlan):  # which init_ has rehearsed
        rehearse(plan, targets, seed)
    plan._fill(on_cpu, seed, torch.get_num_threads())
    for device, group in on_gpu.items():
        from . import _cuda

        if not _cuda.fill(plan, pack(_fields(group)), seed, device):
            rest += group
    for (_, _, out), values in staged(plan, rest, seed):
        copy(out, values)
