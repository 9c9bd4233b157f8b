"""The Python package, beside PyTorch's own ways to initialise a model."""

import gc
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

import seedbed
import seedbed.torch

from .compute import CORES
from .product import NORMAL, fill, one_tensor
from .turns import in_turns, timed


def _models() -> dict[str, tuple[Callable[[], Any], float]]:
    """Each with the goal for `init_` beside its own init."""
    import transformers

    llama = transformers.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_key_value_heads=8,
        vocab_size=128256,
        tie_word_embeddings=True,
    )
    from_config = transformers.AutoModelForCausalLM.from_config
    return {
        "GPT-2 f32": (partial(from_config, transformers.GPT2Config()), 5),
        "Llama 1B bf16": (partial(from_config, llama, dtype=torch.bfloat16), 20),
    }


def _init_again(model: Any) -> None:
    """transformers skips what it has marked as initialised."""
    for each in (*model.modules(), *model.parameters()):
        vars(each).pop("_is_hf_initialized", None)
    model.initialize_weights()


def whole_models() -> None:
    """Whole models on all cores: billions of weights a second"""
    torch.set_num_threads(CORES)
    for name, (make, goal) in _models().items():
        plan = seedbed.torch.trace(make)
        model = seedbed.torch.build(make, 1)
        size = sum(parameter.numel() for parameter in model.parameters()) / 1e9
        ours, own, plain = f"init_, {name}", "its own init", "plain construction"
        rates = in_turns(
            "G/s",
            {
                ours: timed(size, partial(seedbed.torch.init_, model, plan, 1)),
                own: timed(size, partial(_init_again, model)),
                "build": timed(size, partial(seedbed.torch.build, make, 1)),
                "trace": timed(size, partial(seedbed.torch.trace, make)),
                plain: timed(size, make),
            },
            rounds=3 if size < 1 else 1,
        )
        rates.report(ours, own, goal)
        rates.report("build", plain)
        rates.report("trace", plain)


def python_overhead() -> None:
    """init_ beside the C library, on shards, and on tiny tensors"""
    torch.set_num_threads(CORES)
    shape = [8192, 8192]
    layout = one_tensor(shape, NORMAL)
    plan = seedbed.Plan(layout)
    weight = torch.zeros(shape)
    array: Any = weight.numpy()
    size = weight.numel() / 1e9
    rates = in_turns(
        "G/s",
        {
            "init_": timed(size, partial(seedbed.torch.init_, {"w": weight}, plan)),
            "C": timed(size, partial(fill, array, layout, CORES)),
            "Plan.numpy": timed(size, partial(plan.numpy, "w")),
            "NumPy": timed(
                size, partial(np.random.default_rng().standard_normal, shape, np.float32)
            ),
        },
    )
    rates.report("init_", "C", 0.9)
    rates.report("Plan.numpy", "NumPy")
    _eighths()
    _tiny_tensors()


def _eighths() -> None:
    """Rank 3 of 8 under FSDP, on PyTorch's process group that talks to nobody."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    make = _models()["Llama 1B bf16"][0]
    plan = seedbed.torch.trace(make)
    torch.distributed.init_process_group("fake", rank=3, world_size=8, store=FakeStore())
    with torch.device("meta"):
        whole, sharded = make(), make()
    fully_shard(sharded, mesh=init_device_mesh("cpu", (8,)))
    contenders = {
        "an eighth of Llama 1B, times 8": timed(1 / 8, partial(seedbed.torch.init_, sharded, plan)),
        "all of it": timed(1, partial(seedbed.torch.init_, whole, plan)),
    }
    first, second = contenders
    in_turns("/s", contenders).report(first, second, 0.8)
    torch.distributed.destroy_process_group()


def _tiny_tensors() -> None:
    def make() -> nn.Sequential:
        return nn.Sequential(*(nn.Linear(8, 8) for _ in range(5000)))

    def reset() -> None:
        for layer in layers:
            layer.reset_parameters()

    def draw() -> None:
        for parameter in model.parameters():
            nn.init.uniform_(parameter, -0.35, 0.35)

    model, plan = make(), seedbed.torch.trace(make)
    layers: list[Any] = list(model)
    text = plan.text
    ours, cold = "init_, 10,000 tensors", "the same from the plan's text"
    rates = in_turns(
        "M/s",
        {
            ours: timed(0.01, partial(seedbed.torch.init_, model, plan)),
            cold: timed(0.01, partial(seedbed.torch.init_, model, text)),
            "reset_parameters": timed(0.01, reset),
            "a loop of nn.init.uniform_": timed(0.01, draw),
        },
        rounds=15,
    )
    rates.report(ours, "reset_parameters", 1)
    rates.report(ours, "a loop of nn.init.uniform_", 1)
    rates.report(cold, "reset_parameters")
    ours, plain = "build, 10,000 tensors", "plain construction"
    contenders = {
        ours: timed(10, partial(seedbed.torch.build, make, 1), before=gc.collect),
        plain: timed(10, make, before=gc.collect),
    }
    in_turns("k/s", contenders).report(ours, plain, 1)


def converting() -> None:
    """convert, on a plan of 45,000 tensors: thousands of tensors a second"""
    import transformers
    from transformers.core_model_loading import revert_weight_conversion

    # DeepSeek-V3 keeps its experts fused, and its checkpoint has a tensor for each.
    config = transformers.DeepseekV3Config()
    plan = seedbed.torch.trace(lambda: transformers.DeepseekV3ForCausalLM(config))
    with torch.device("meta"):
        model = transformers.DeepseekV3ForCausalLM(config)
    split = partial(revert_weight_conversion, model)
    saved = seedbed.torch.convert(plan, split)

    def fuse(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        groups: dict[str, list[torch.Tensor]] = {}
        for name, weight in weights.items():
            groups.setdefault(re.sub(r"experts\.\d+", "experts", name), []).append(weight)
        return {name: torch.stack(group) for name, group in groups.items()}

    def transpose(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {name: weight.t().contiguous() for name, weight in weights.items()}

    size = len(saved.tensors) / 1e3
    ours = {
        "DeepSeek-V3 to its saved names": timed(size, partial(seedbed.torch.convert, plan, split)),
        "stacking its experts again": timed(size, partial(seedbed.torch.convert, saved, fuse)),
        "transposing every tensor": timed(size, partial(seedbed.torch.convert, saved, transpose)),
    }
    rates = in_turns("k/s", ours | {"all in 5 s": lambda: size / 5}, rounds=3)
    for name in ours:
        rates.report(name, "all in 5 s", 1)
