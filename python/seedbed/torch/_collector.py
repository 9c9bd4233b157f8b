"""Python's cyclic collector, during work on very many tensors."""

import contextlib
import gc
from collections.abc import Iterator

_PATIENCE = 200_000  # new objects between collections


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """Each tensor makes a few objects that last until the end, and by default those set off full
    collections, which take 0.3 s once a large library is imported. A constructor's garbage must
    still go, so the collector stays on."""
    before = gc.get_threshold()
    is_eager = 0 < before[0] < _PATIENCE
    if is_eager:
        gc.set_threshold(_PATIENCE)
    try:
        yield
    finally:
        if is_eager:
            gc.set_threshold(before[0])
