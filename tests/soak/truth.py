"""What the clients ask for, and the answers. The reference makes every weight. A probe's report
comes from the command, since there is no second probe."""

import json
from functools import cache

import numpy as np
from harness import SEEDBED, constant, layer, layout_of, normal, run, tensor, truncated, uniform
from reference import file_bytes, folder_of, plan_id

SEEDS = (0, 42)
SHARD_BYTES = 1 << 20
ROWS, COLUMNS = 1024, 768
CONFIG = b'{"model_type": "soak"}'

PLAN = layout_of(
    tensor("embed", [ROWS, COLUMNS], normal(0.02)),
    tensor("fc", [300, 333], uniform(-0.125, 0.125), dtype="f16"),
    tensor("conv", [64, 32, 3, 3], truncated(-2, 2), dtype="bf16"),
    tensor("norm", [333], constant(1)),
)
ORTHOGONAL = layout_of(
    tensor("w", [192, 192], {"type": "orthogonal", "gain": 1, "view": [1, 192, 1, 192]})
)
NETWORK = {
    "input": [64],
    "layers": [
        layer("fc1", "linear", 64, 128, init="kaiming_normal"),
        {"type": "relu"},
        layer("fc2", "linear", 128, 10, init="xavier_uniform"),
    ],
}
MODEL = {"layout": PLAN, "files": {"config.json": CONFIG.decode()}, "shard_size": SHARD_BYTES}


def encode(document):
    return json.dumps(document).encode()


def small_plan(name):
    """A plan of its own for each name. All have the same weights."""
    return layout_of(tensor(name, [40, 50], normal(), key="w"))


@cache
def small_file(name):
    return file_bytes(small_plan(name))


class Truth:
    def __init__(self, seed):
        self.seed = seed
        self.plan_path = f"/v1/plans/{plan_id(PLAN)}"
        self.download = f"GET {self.plan_path}/weights?seed={seed}"
        self.whole = file_bytes(PLAN, seed=seed)
        embed = file_bytes(PLAN, seed=seed, tensor="embed", format="raw")
        self.embed = np.frombuffer(embed, "<u4").reshape(ROWS, COLUMNS)
        self.small = file_bytes(small_plan("any"), seed=seed, format="raw")
        self.orthogonal = file_bytes(ORTHOGONAL, seed=seed)
        weights = folder_of(PLAN, SHARD_BYTES, seed=seed)
        self.model = {name: data for name, (_, data) in weights.items()} | {"config.json": CONFIG}
        self.report = run(SEEDBED, "probe", "-", "--json", f"--seed={seed}", stdin=encode(NETWORK))
