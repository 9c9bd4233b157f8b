"""Address space without memory. The system would refuse to promise a tensor larger than its RAM."""

import contextlib
import mmap
import weakref
from collections import defaultdict

_MAP_NORESERVE = 0x4000  # Python's mmap names it only from 3.13 on


class Pages:
    """Most large tensors are temporaries of a few sizes, so their mappings are used again."""

    def __init__(self) -> None:
        self._free: defaultdict[int, list[mmap.mmap]] = defaultdict(list)
        self._lent: list[weakref.ref[memoryview]] = []

    def take(self, size: int) -> memoryview:
        free = self._free[size]
        if free:
            pages = free.pop()
        else:
            pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
            with contextlib.suppress(OSError):  # or a seal could take 2 MiB
                pages.madvise(mmap.MADV_NOHUGEPAGE)

        def give_back(_: object) -> None:
            with contextlib.suppress(OSError):  # for locked memory, which is then unmapped
                pages.madvise(mmap.MADV_DONTNEED, mmap.PAGESIZE)  # the next seal needs the first
                free.append(pages)

        self._lent.append(weakref.ref(view := memoryview(pages), give_back))
        return view
