"""seedbed in Megatron-core and DeepSpeed, beside their own ways to initialise a model.

This is the first of 1, 2 and 4 ranks, on PyTorch's fake process group, so that it has the machine
to itself. DeepSpeed's broadcasts are free there, which favours it.
"""

import gc
import importlib
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import seedbed.torch

from .programs import mebibytes
from .turns import Contender, in_turns, timed, warm_memory

WIDTH, DEPTH, WORDS = 768, 12, 20480  # 101M parameters
Make = Callable[[], Any]


def _megatron(ranks: int) -> tuple[Make, Make, Make]:
    from megatron.core import parallel_state
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.transformer import TransformerConfig

    parallel_state.initialize_model_parallel(ranks, create_gloo_process_groups=False)

    def make(draws: bool = True) -> Any:
        config = TransformerConfig(
            num_layers=DEPTH,
            hidden_size=WIDTH,
            num_attention_heads=12,
            tensor_model_parallel_size=ranks,
            use_cpu_initialization=True,
            perform_initialization=draws,
        )
        spec = get_gpt_layer_local_spec()
        return GPTModel(config, spec, WORDS, 128, share_embeddings_and_output_weights=True)

    def ours() -> Any:
        seedbed.torch.init_(model := make(draws=False), seedbed.torch.trace(make), 1)
        return model

    return make, partial(make, draws=False), ours


def _deepspeed(_: int) -> tuple[Make, Make, Make]:
    import deepspeed

    from seedbed.torch._trace import _Undrawn

    deepspeed.init_distributed("fake")
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3}}

    def make() -> Any:
        with deepspeed.zero.Init(config_dict_or_path=config):
            layers = [torch.nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH) for _ in range(DEPTH)]
            return torch.nn.Sequential(torch.nn.Embedding(WORDS, WIDTH), *layers)

    def undrawn() -> Any:
        with _Undrawn():
            return make()

    return make, undrawn, partial(seedbed.torch.build, make, 1)


def _settle() -> None:
    gc.collect()
    warm_memory(1 << 30)


def _drawing(make: Make, undrawn: Make) -> Contender:
    """What a construction takes beyond one that draws nothing."""

    def seconds(work: Make) -> float:
        _settle()
        start, _ = time.perf_counter(), work()
        return time.perf_counter() - start

    return lambda: 1 / (seconds(make) - seconds(undrawn))


def _peak_mebibytes(work: Make) -> int:
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before = mebibytes(os.getpid(), "VmRSS")
    work()
    return round(mebibytes(os.getpid()) - before)


def _first_rank(name: str, ranks: int) -> None:
    fake = importlib.import_module("torch.testing._internal.distributed.fake_pg")
    torch.distributed.init_process_group("fake", store=fake.FakeStore(), rank=0, world_size=ranks)
    set_up, peer, goal = TRAINERS[name]
    make, undrawn, ours = set_up(ranks)
    peaks = [_peak_mebibytes(each) for each in (ours, make)]
    plan, model = seedbed.torch.trace(make), list[Any]()

    def renew() -> None:
        model[:] = [undrawn()]
        _settle()

    label = f"{name}, 1 of {ranks}"
    contenders = {
        f"init_, {label}": timed(1, lambda: seedbed.torch.init_(model[0], plan, 1), before=renew),
        f"drawing in {peer}": _drawing(make, undrawn),
        f"all with tracing, {label}": timed(1, ours, before=_settle),
        peer: timed(1, make, before=_settle),
    }
    rates, names = in_turns("/s", contenders, rounds=5), list(contenders)
    rates.report(names[0], names[1], 10)
    rates.report(names[2], names[3], goal)
    print(f"  peak memory, {label}: {peaks[0]} MiB; {peer}: {peaks[1]} MiB", flush=True)


TRAINERS = {
    "Megatron": (_megatron, "use_cpu_initialization", 5.0),
    "ZeRO-3": (_deepspeed, "zero.Init", 1.5),
}


def trainers() -> None:
    """A rank's part of 101M parameters in Megatron-core and DeepSpeed: models a second"""
    # In a process of its own, since these libraries patch PyTorch. With a fixed threshold, freed
    # tensors go back to the system, so that no contender gets another's warm pages.
    variables = {"DS_ACCELERATOR": "cpu", "LOCAL_RANK": "0", "MALLOC_MMAP_THRESHOLD_": "131072"}
    program = [sys.executable, "-W", "ignore", "-m", __name__]
    subprocess.run(program, env=os.environ | variables, check=True)


def _main() -> None:
    vars(torch.jit).setdefault("script", lambda function: function)  # for Megatron 0.16
    vars(torch.cuda)["current_device"] = lambda: "cpu"  # which it asks even for a CPU model
    for module in ("megatron.core.models.gpt.gpt_layer_specs", "seedbed.torch._tracing.runs"):
        importlib.import_module(module)
    vars(importlib.import_module("deepspeed.comm.torch"))["build_shm_op"] = lambda: None
    for name in TRAINERS:
        for ranks in (1, 2, 4):
            process = multiprocessing.get_context("fork").Process(
                target=_first_rank, args=(name, ranks)
            )
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(process.exitcode)


if __name__ == "__main__":
    _main()
