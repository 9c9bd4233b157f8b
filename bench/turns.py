"""Timing in turns, and reporting ratios."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# One run of a contender, which returns its rate. Higher is better.
Contender = Callable[[], float]


def verdict(goal: object, is_met: bool) -> str:
    return f"goal {goal}: {'met' if is_met else 'MISSED'}"


@dataclass(frozen=True)
class Rates:
    """Each contender's rate in each round."""

    unit: str
    rounds: dict[str, list[float]]

    def median(self, name: str) -> float:
        return statistics.median(self.rounds[name])

    def _ratios(self, ours: str, peer: str) -> list[float]:
        return sorted(a / b for a, b in zip(self.rounds[ours], self.rounds[peer], strict=True))

    def ratio(self, ours: str, peer: str) -> float:
        """The median of the rounds' own ratios, so that slow drift cancels."""
        return statistics.median(self._ratios(ours, peer))

    def report(self, ours: str, peer: str, goal: float | None = None) -> None:
        ratios, ratio = self._ratios(ours, peer), self.ratio(ours, peer)
        outcome = "" if goal is None else verdict(f"{goal:g}", ratio >= goal)
        print(
            f"  {ours:34} {self.median(ours):7.2f}  {peer:34} {self.median(peer):7.2f} "
            f"{self.unit:6} {ratio:6.2f}x ({ratios[0]:.2f}-{ratios[-1]:.2f})  {outcome}",
            flush=True,
        )


def in_turns(unit: str, contenders: dict[str, Contender], rounds: int = 7) -> Rates:
    """Run everyone once to warm up, then once a round, in an order that reverses each time."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for round_number in range(rounds + 1):
        for name in list(contenders)[:: 1 if round_number % 2 else -1]:
            rates[name].append(contenders[name]())
    return Rates(unit, {name: values[1:] for name, values in rates.items()})


def timed(
    amount: float,
    work: Callable[[], object],
    *,
    repeat: int = 1,
    before: Callable[[], object] = int,
) -> Contender:
    """A contender whose rate is `amount` a second for each call of `work`."""

    def run() -> float:
        before()
        start = time.perf_counter()
        for _ in range(repeat):
            work()
        return amount * repeat / (time.perf_counter() - start)

    return run


def warm_memory(size: int) -> None:
    """A virtual machine's host may take back pages that have been free for seconds. Whoever touches
    them next waits for the host, so each contender starts with pages that were just in use."""
    np.ones(size, np.uint8)
