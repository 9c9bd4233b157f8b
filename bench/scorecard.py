"""The probe's verdicts beside what training does."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn
from torch.nn import functional

import seedbed
import seedbed.torch

from .scorecard_pairs import Pair, Recipe, pairs
from .turns import verdict

STEPS, BATCH_SIZE, TEST_SIZE, MOST_ROUNDS = 400, 32, 400, 3

Trainer = Callable[[nn.Module, Recipe], float]


def progress(model: nn.Module, recipe: Recipe) -> float:
    """Trains it, and gives how far its loss on unseen samples is below that of guessing."""
    inputs, labels = recipe.task()
    learned = [each for each in model.parameters() if each.requires_grad]
    optimizer = (
        torch.optim.Adam(learned, recipe.adam_rate, fused=True)
        if recipe.adam_rate
        else torch.optim.SGD(learned, 0.01, momentum=0.9, fused=True)
    )

    def loss_on(samples: torch.Tensor) -> torch.Tensor:
        logits = model(inputs[samples])
        return functional.cross_entropy(logits.flatten(0, -2), labels[samples].flatten())

    order = torch.Generator().manual_seed(0)
    for samples in torch.randint(TEST_SIZE, len(inputs), (STEPS, BATCH_SIZE), generator=order):
        optimizer.zero_grad()
        if not (loss := loss_on(samples)).isfinite():
            return -math.inf
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
    model.eval()
    return math.log(int(labels.max()) + 1) - loss_on(torch.arange(TEST_SIZE)).item()


def findings_of(model: nn.Module, recipe: Recipe) -> list[dict[str, Any]]:
    return seedbed.torch.probe(model, recipe.task()[0][-64:], singular_values=False).findings


def follow(findings: list[dict[str, Any]], model: nn.Module, recipe: Recipe) -> None:
    """Does what the findings say: their overrides or, if they have none, any calibration."""
    overrides = {name: init for each in findings for name, init in each["overrides"].items()}
    for pattern, init in overrides.items():
        chosen = {n: p for n, p in model.named_parameters() if fnmatchcase(n, pattern)}
        tensors = [{"name": n, "shape": list(p.shape), "init": init} for n, p in chosen.items()]
        seedbed.torch.init_(chosen, {"tensors": tensors}, 0)
    if not overrides and any(re.search(r"\bcalibrate\b", each["change"]) for each in findings):
        seedbed.torch.calibrate(model, recipe.task()[0][-64:])


@dataclass
class Outcome:
    pair: Pair
    trains: bool
    codes: list[str]
    rounds: int = 0  # of advice that were followed
    is_repaired: bool = False


def outcome_of(pair: Pair, stock_progress: float, train: Trainer) -> Outcome:
    """A model trains if it makes half of the progress that it makes from its stock init."""

    def trains(model: nn.Module) -> bool:
        return train(model, pair.recipe) >= stock_progress / 2

    model = pair.build()
    findings = findings_of(model, pair.recipe)
    result = Outcome(
        pair, pair.init == "stock" or trains(pair.build()), [each["code"] for each in findings]
    )
    if result.trains or not findings:
        return result
    while findings and result.rounds < MOST_ROUNDS:
        follow(findings, model, pair.recipe)
        findings, result.rounds = findings_of(model, pair.recipe), result.rounds + 1
    result.is_repaired = trains(model)
    return result


def outcomes(chosen: list[Pair], train: Trainer = progress) -> list[Outcome]:
    stock = {p.model: train(p.build(), p.recipe) for p in pairs() if p.init == "stock"}
    assert min(stock.values()) > 1, f"a stock model learned too little to compare with: {stock}"
    return [outcome_of(pair, stock[pair.model], train) for pair in chosen]


def report(title: str, results: list[Outcome]) -> None:
    def line(what: str, count: int, total: int, goal: str = "", is_met: bool = True) -> None:
        print(f"    {what:44} {count:3} of {total:3}  {goal and verdict(goal, is_met)}")

    failing = [each for each in results if not each.trains]
    flagged = [each for each in failing if each.codes]
    stock = [bool(each.codes) for each in results if each.pair.init == "stock"]
    others = [bool(each.codes) for each in results if each.trains and each.pair.init != "stock"]
    rounds = [each.rounds for each in flagged if each.is_repaired]
    print(f"  {title}, {len(results)} pairs")
    line(
        "flagged, of those that fail",
        len(flagged),
        len(failing),
        "95%",
        len(flagged) >= 0.95 * len(failing),
    )
    line("flagged, of the stock models", sum(stock), len(stock), "none", not any(stock))
    line("flagged, of the others that train", sum(others), len(others))
    line(
        "repaired by the advice",
        len(rounds),
        len(flagged),
        "90%",
        len(rounds) >= 0.9 * len(flagged),
    )
    line("repaired by the first probe's advice alone", rounds.count(1), len(flagged))
    for each in failing:
        if not each.is_repaired:
            what = "not repaired" if each.codes else "missed"
            print(f"    {what}: {each.pair.model}; {each.pair.init}")


def scorecard() -> None:
    """The probe's verdicts and advice, beside 400 steps of real training"""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # these models are too small for more
    results = outcomes(list(pairs()))
    torch.set_num_threads(threads)
    report("The half that the rules were fixed on", [r for r in results if not r.pair.is_held_out])
    report("The held-out half", [r for r in results if r.pair.is_held_out])
