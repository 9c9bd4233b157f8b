"""The random generators, while a constructor runs.

A draw that is put off takes no numbers from its generator. It moves the generator to a state that
stands for "after this draw", so that reseeding, `fork_rng` and `set_state` all show as a return to
a state that has been seen, and the same draws from there are known to be equal.
"""

import contextlib
import ctypes
import pickle
import random
from collections.abc import Callable, Hashable, Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from .values import Drawn

# Tells our seeding of PyTorch from a constructor's own, which may well use the plan's seed.
MARK = 0x5EEDBED0
_Head = ctypes.c_char * 64

Redraw = Callable[[torch.Generator], torch.Tensor]


class State:
    __slots__ = ("after", "before", "drawn", "is_seeded", "real")

    def __init__(
        self,
        is_seeded: bool,  # by the constructor
        real: torch.Tensor | None,  # the generator's true state, or else the draw that leads to it
        before: "tuple[State, Redraw] | None" = None,
    ) -> None:
        self.is_seeded, self.real, self.before = is_seeded, real, before
        self.after: dict[Hashable, State] = {}
        self.drawn: dict[Hashable, Drawn] = {}

    def generator(self) -> torch.Generator:
        """One in the true state. Only a seeded one has had to make the draws that were put off."""
        path, state = [], self
        while state.real is None and state.before:
            path.append((state, state.before[1]))
            state = state.before[0]
        assert state.real is not None
        generator = torch.Generator().set_state(state.real)
        for state, redraw in reversed(path):
            redraw(generator)
            state.real = generator.get_state()
        return generator


def _other_states() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def _digest(generator: torch.Generator) -> bytes:
    """A Mersenne Twister's state starts with its seed, its place, and words of its table."""
    state = generator.get_state()
    return _Head.from_address(state.data_ptr()).raw


class Generators:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._states: dict[bytes, State] = {}
        with torch.inference_mode(False):
            self._words = [torch.empty(count + 1, device="cpu") for count in range(61)]
        self._found: list[tuple[torch.Generator, torch.Tensor]] = []  # to be put back
        self.others: bytes | None = None  # where Python's and NumPy's ended, if they moved
        self.has_drawn_unseen = False  # from PyTorch's, on another thread
        self.has_seeded = False  # one of PyTorch's, with a number that may be anything
        self.has_entropy = False  # as Python's and NumPy's generators take if they get no seed

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Gives every rank the same numbers, and then puts the generators back."""
        before, default = _other_states(), torch.default_generator
        self._found.append((default, default.get_state()))
        default.manual_seed(self._seed ^ MARK)
        random.seed(self._seed)
        np.random.seed(divmod(self._seed, 2**32))
        fresh = [pickle.dumps(each) for each in _other_states()]
        self._states[_digest(default)] = State(False, default.get_state())
        try:
            with self._watching_entropy():
                yield
            self._state(default)
            last = zip(map(pickle.dumps, _other_states()), fresh, strict=True)
            self.others = b"".join(new for new, old in last if new != old) or None
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])
            for generator, state in reversed(self._found):
                generator.set_state(state)

    @contextlib.contextmanager
    def _watching_entropy(self) -> Iterator[None]:
        urandom, seed = vars(random)["_urandom"], random.Random.seed

        def read(count: int) -> Any:
            self.has_entropy = True
            return urandom(count)

        def reseed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            self.has_entropy |= a is None
            seed(generator, a, version)

        with patch.object(random, "_urandom", read), patch.object(random.Random, "seed", reseed):
            yield

    def _state(self, generator: torch.Generator) -> State:
        if not (state := self._states.get(digest := _digest(generator))):
            self.has_drawn_unseen |= generator.initial_seed() == self._seed ^ MARK
            self.has_seeded = True
            state = self._states[digest] = State(True, generator.get_state())
            self._found.append((generator, generator.get_state()))
        return state

    def _move(self, generator: torch.Generator, state: State) -> None:
        """On, to a state that has not been seen."""
        while True:
            self._words[len(self._states) % len(self._words)].uniform_(generator=generator)
            if (digest := _digest(generator)) not in self._states:
                self._states[digest] = state
                return

    def put_off(self, given: torch.Generator | None, size: Hashable, redraw: Redraw) -> State:
        """Returns the state before the draw. Draws of one `size` take as many words."""
        generator = given if given and given.device.type == "cpu" else torch.default_generator
        state = self._state(generator)
        new = State(True, None, (state, redraw)) if state.is_seeded else State(False, state.real)
        self._move(generator, state.after.setdefault(size, new))
        return state

    @contextlib.contextmanager
    def drawing(self, given: torch.Generator | None) -> Iterator[State]:
        """Around a random operation that really runs."""
        generator = given or torch.default_generator
        state = self._state(generator)
        generator.set_state(state.generator().get_state())
        yield state
        new = State(state.is_seeded, generator.get_state())
        new = state.after.setdefault(generator.get_state().numpy().tobytes(), new)
        if (digest := _digest(generator)) in self._states:
            self._move(generator, new)
        else:
            self._states[digest] = new
