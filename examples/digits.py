"""Trains one deep network from five initialisations, to see whether the probe's verdicts hold.

    pip install scikit-learn torch
    python examples/digits.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak, from the UCI Machine Learning Repository: 1,797 images of 8 by 8 pixels.
"""

from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import seedbed
import seedbed.torch

DEPTH, WIDTH, PIXELS, CLASSES = 16, 96, 64, 10
EPOCHS, BATCH_SIZE, HELD_OUT = 20, 64, 400


def layout_with(init: Any) -> dict[str, Any]:
    """Its names are those that nn.Sequential gives."""
    layers: list[dict[str, Any]] = []
    for width in [WIDTH] * DEPTH + [CLASSES]:
        linear = {"type": "linear", "out": width, "init": init, "bias_init": "zeros"}
        layers += [{"name": str(len(layers)), **linear}, {"type": "relu"}]
    return {"input": [PIXELS], "layers": layers[:-1]}


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs in [PIXELS] + [WIDTH] * (DEPTH - 1):
        layers += [nn.Linear(inputs, WIDTH), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(WIDTH, CLASSES))


def accuracy_after_training(layout: dict[str, Any], images: Tensor, labels: Tensor) -> float:
    model = network()
    seedbed.torch.init_(model, layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9)
    order = torch.Generator().manual_seed(0)
    for _ in range(EPOCHS):
        shuffled = HELD_OUT + torch.randperm(len(images) - HELD_OUT, generator=order)
        for batch in shuffled.split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    return float((model(images[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]).float().mean())


def main() -> None:
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = ((images - images[HELD_OUT:].mean(0)) / images[HELD_OUT:].std()).float()
    batch = images[HELD_OUT:][:256].numpy()

    small = layout_with({"type": "normal", "std": 0.01})
    layouts = {
        "normal(0, 0.01)": small,
        "normal(0, 1)": layout_with({"type": "normal", "std": 1}),
        "constant 0.01": layout_with({"type": "constant", "value": 0.01}),
        "kaiming_normal": layout_with("kaiming_normal"),  # what the findings say to use
        "normal(0, 0.01), calibrated": seedbed.calibrate(small, batch),
    }
    print(f"{'INIT':30}{'FINDINGS':22}HELD-OUT ACCURACY")
    for name, layout in layouts.items():
        codes = ", ".join(each["code"] for each in seedbed.probe(layout, batch).findings)
        accuracy = accuracy_after_training(layout, images, labels)
        print(f"{name:30}{codes or 'none':22}{accuracy:.0%}")


if __name__ == "__main__":
    main()
