"""The process's random generators, while a constructor runs."""

import contextlib
import pickle
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

# Tells our seeding of PyTorch from a constructor's own, which may well use the plan's seed.
_MARK = 0x5EEDBED0


def _other_states() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def _torch_state() -> int:
    return hash(bytes(torch.default_generator.get_state().numpy()))


class Generators:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._seen: set[int] = set()  # states that the recorder has left PyTorch's generator in
        self.has_drawn_outside = False  # from Python's generator or NumPy's
        self.has_drawn_unseen = False  # from PyTorch's, on another thread

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Gives every rank the same numbers, and then puts the generators back."""
        before = _other_states()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed ^ _MARK)
            random.seed(self._seed)
            np.random.seed(divmod(self._seed, 2**32))
            fresh = pickle.dumps(_other_states())
            self._seen.add(_torch_state())
            try:
                yield
                self._check()
                self.has_drawn_outside = pickle.dumps(_other_states()) != fresh
            finally:
                random.setstate(before[0])
                np.random.set_state(before[1])

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        """Around a random operation that really runs."""
        self._check()
        yield
        self._seen.add(_torch_state())

    def _check(self) -> None:
        is_ours = torch.default_generator.initial_seed() == self._seed ^ _MARK
        self.has_drawn_unseen |= is_ours and _torch_state() not in self._seen
