"""Which tensor draws which random numbers, and which tensors are views of those."""

import bisect
import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, cached_property
from typing import Any

from .distributions import finished, folded
from .draws import Draws, Keys, Pin, outline
from .heap import Heap
from .steps import common_length
from .traced import Source, Traced, Use
from .values import OUTSIDE, Drawn, Origin, Value, kind, numbers
from .views import View, whole

Mark = int | tuple[Draws, int]  # a random operation that really ran, or one draw


def _groups(uses: Iterable[Use], meet: Callable[[View, View], bool]) -> list[list[Use]]:
    """Those that are linked by chains of meetings, in the order in which they were given."""

    def span(use: Use) -> tuple[int, ...]:
        draws = use.value.draws
        return draws.number, *((0, draws.starts[-1]) if draws.is_matrix else use.value.view.span())

    places = {use: place for place, use in enumerate(uses)}
    groups: list[list[Use]] = []
    active: list[tuple[tuple[int, int], list[Use]]] = []  # each with the end of its addresses
    for use in sorted(places, key=span):
        (number, start, stop), value, group, others = span(use), use.value, [use], []
        for end, members in active:
            if end <= (number, start):
                groups.append(members)
            elif value.draws.is_matrix or any(meet(value.view, u.value.view) for u in members):
                stop, group = max(stop, end[1]), members + group
            else:
                others.append((end, members))
        active = [*others, ((number, stop), group)]
    groups = [sorted(each, key=places.__getitem__) for each in groups + [g for _, g in active]]
    return sorted(groups, key=lambda group: places[group[0]])


def _draws_in(value: Drawn) -> Iterator[tuple[Draws, int]]:
    yield from ((value.draws, number) for number in value.draws.among(value.view))
    yield from _draws_in(value.mask) if value.mask else ()


def _each_mark(origins: Iterable[Origin]) -> Iterator[Mark]:
    for origin in origins:
        if isinstance(origin, Drawn):
            yield from _draws_in(origin)
        elif origin != OUTSIDE:
            yield origin


def _marks(origins: Iterable[Origin]) -> set[Mark]:
    return set(_each_mark(origins))


def is_random(origins: Iterable[Origin]) -> bool:
    """Whether the numbers follow the plan's seed."""
    return any(isinstance(m, int) or not m[0].keeps_its_own(m[1]) for m in _each_mark(origins))


class Owners:
    """Gives each use its source, and each draw its keys."""

    def __init__(self, tensors: list[Traced], heap: Heap, are_independent: bool) -> None:
        self.hidden: dict[str, dict[str, Any]] = {}  # the entries of sources outside the model
        self.lent_keys: set[str] = set()  # of tensors that draw nothing, to their hidden sources
        self._tensors, self._heap, self._are_independent = tensors, heap, are_independent
        self._keys = {draws: Keys() for draws in heap.draws.values()}
        self._key_counts: Counter[str] = Counter()
        self._users: defaultdict[Mark, list[Traced]] = defaultdict(list)
        self._computed_from: set[Mark] = set()
        self._sources: dict[frozenset[Origin], list[Traced]] = {}
        marks = cache(_marks)  # the slices of one computed tensor may have thousands in common
        for tensor in tensors:
            if tensor.draw:
                self._pin_own(tensor, tensor.draw)
            elif values := [value for (_, value), _ in tensor.regions if value.origins]:
                for mark in marks(numbers(values).origins):
                    self._users[mark].append(tensor)
                self._computed_from |= marks(
                    numbers(v for v in values if kind(v) != "drawn").origins
                )
        if not are_independent:
            _find_copies(tensors)

        own = self._seeded_draws()
        uses = [use for tensor in tensors if not tensor.original for use in tensor.uses]
        uses = [
            u for u in uses if own.isdisjoint(_draws_in(u.value)) and self._has_own_mask(u.value)
        ]
        left = {use for group in _groups(uses, View.meets) for use in self._find_owner(group)}
        for group in _groups([use for use in uses if use in left], lambda a, b: True):
            self._hide(group)
        used = [mark for mark in self._users if isinstance(mark, tuple) and mark not in own]
        for draws, number in sorted(used, key=lambda mark: mark[0].serials[mark[1]]):
            self._keys[draws].rest[number] = self._new_key(self._users[draws, number][0])
        for draws, keys in self._keys.items():
            draws.keys = draws.keys if heap.is_pinned(draws) else keys

    def sources(self, origins: Iterable[Origin]) -> list[Traced]:
        """The tensors that draw those numbers, or else the first that is made from them."""
        if (origins := frozenset(origins)) not in self._sources:
            found: set[Traced] = set()
            for users in (self._users.get(mark, []) for mark in _marks(origins)):
                found.update(self._drawing.intersection(users) or users[:1])
            self._sources[origins] = sorted(found, key=lambda tensor: tensor.name)
        return self._sources[origins]

    @cached_property
    def _drawing(self) -> set[Traced]:
        return {tensor for tensor in self._tensors if any(use.is_owner for use in tensor.uses)}

    @cached_property
    def _values(self) -> list[Value]:
        """All that the constructor has left behind, in the model or not."""
        memories, own = self._heap.memories, {t.tensor.untyped_storage() for t in self._tensors}
        if any(v.origins for s, m in memories.items() if s not in own for _, v in m.regions):
            gc.collect()  # or the plan would depend on when the collector last ran
        return [value for memory in memories.values() for _, value in memory.regions]

    def _seeded_draws(self) -> set[tuple[Draws, int]]:
        """Those that keep the numbers of a generator that the constructor seeded: no checkpoint
        will hold them, so each later load makes them again that way."""
        own = {(draws, number) for draws in self._keys for number in draws.seeded}
        saved = [tensor for tensor in self._tensors if tensor.is_saved] if own else []
        own -= _marks(use.value for tensor in saved for use in tensor.uses)
        own -= _marks(tensor.draw for tensor in saved if tensor.draw)
        held = _marks(value for value in self._values if isinstance(value, Drawn)) if own else own
        return {m for m in own if m in held or not any(t.is_saved for t in self._users.get(m, ()))}

    def _has_own_mask(self, value: Drawn) -> bool:
        """A sparse tensor draws its zeros itself, so nothing else may depend on them."""
        if not (mask := value.mask):
            return True
        origins = self._heap.leaked.union(*(each.origins for each in self._values))
        return not any(
            part and part.draws is mask.draws and part.view.meets(mask.view)
            for other in origins
            if isinstance(other, Drawn)
            for part in (other, None if _masking(other) == _masking(value) else other.mask)
        )

    def _new_key(self, tensor: Traced) -> str:
        self._key_counts[tensor.name] += 1
        return f"{tensor.name}#{self._key_counts[tensor.name] - 1}"

    def _pin_own(self, tensor: Traced, value: Drawn) -> None:
        keys, name = self._keys[value.draws], tensor.name
        keys.pins.append(Pin(name, tensor.shape, tensor.inits[0][0], value.view))
        keys.rest[bisect.bisect(value.draws.starts, value.view.offset) - 1] = f"{name}#0"

    def _pin(self, group: list[Use], source: Source) -> None:
        draws = group[0].value.draws
        pins = self._keys[draws].pins
        pins.insert(0 if source.name in self.hidden else len(pins), source.pin)
        # With another pin, the plan would not give the numbers that were read.
        if not self._heap.is_pinned(draws) or source.pin in draws.keys.near(source.pin.view):
            for use in group:
                use.source = source

    def _find_owner(self, group: list[Use]) -> list[Use]:
        """For uses that share numbers. Returns those that no tensor can be the source of."""
        plain = [use for use in group if use.value.init()]
        if self._are_independent and not self._computed_from & _marks(u.value for u in group):
            for use in reversed(plain):
                use.source = _as_source(use)
                self._keys[use.value.draws].pins.append(use.source.pin)
            plain = plain[:1]
            group = plain + [use for use in group if not use.source]
        if owner := next((use for use in plain if _can_own(use, group)), None):
            self._pin(group, _as_source(owner))
            return []
        return [use for use in group if not use.source]

    def _hide(self, group: list[Use]) -> None:
        tensor, value = group[0].tensor, group[0].value
        shared = value.steps[: common_length(use.value.steps for use in group)]
        init, count = folded(value.draws.init, shared)
        value = value._replace(steps=shared[:count])
        name = key = self._new_key(tensor)
        draws_itself = tensor.override is not None or any(use.is_owner for use in tensor.uses)
        if not draws_itself and tensor.name not in self.lent_keys:
            self.lent_keys.add(key := tensor.name)
        starts, stops = zip(*(use.value.view.span() for use in group), strict=True)
        pin = value.draws.pin(key, min(starts), max(stops), value.steps)
        entry = {"shape": pin.shape, "dtype": value.dtype, "key": key, "init": finished(init)}
        self.hidden[name] = entry
        self._pin(group, Source(name, pin, value.steps))


def _find_copies(tensors: list[Traced]) -> None:
    """A whole copy is one view, so that it follows its source in its constant parts too."""
    firsts: dict[Hashable, Traced] = {}
    for tensor in tensors:
        if tensor.uses and all(kind(value) != "numbers" for (_, value), _ in tensor.regions):
            regions = (region for region, _ in tensor.regions)
            content = tuple((box, v if isinstance(v, Drawn) else str(v)) for box, v in regions)
            first = firsts.setdefault((content, tensor.tensor.dtype), tensor)
            tensor.original = None if first is tensor else first


def _masking(value: Drawn) -> object:
    return value.draws, value.view, value.mask


def _as_source(use: Use) -> Source:
    tensor, value = use.tensor, use.value
    override = tensor.override if len(tensor.regions) == 1 else None
    pin = Pin(tensor.name, tensor.shape, use.box, value.view, outline(value.steps), override)
    return Source(tensor.name, pin, value.steps)


def _can_own(owner: Use, group: list[Use]) -> bool:
    tensor, steps = owner.tensor, owner.value.steps
    # A view of a later tensor with several regions could close a cycle.
    is_early = owner is group[0] or (tensor.is_saved and owner.box == whole(tensor.shape))
    return is_early and all(
        use is owner
        or (
            use.tensor is not tensor
            and owner.is_intact
            and use.value.steps[: len(steps)] == steps
            and owner.value.view.find(use.value.view)
        )
        for use in group
    )
