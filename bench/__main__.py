import argparse
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from . import (
    checkpoints,
    compute,
    configs,
    contention,
    gpu,
    hub,
    initializers,
    interfaces,
    jax_init,
    mounting,
    probing,
    scaling,
    scorecard,
    serving,
    storing,
    trainers,
    training,
    views,
)
from .product import COMMAND

GROUPS = {
    group.__name__: group
    for group in (
        compute.one_thread,
        compute.all_cores,
        compute.shards,
        views.views,
        views.transposed_download,
        initializers.orthogonal,
        initializers.other_initializers,
        initializers.resolving,
        serving.download,
        serving.pinned_download,
        serving.tls_download,
        serving.small_requests,
        serving.fairness,
        contention.costly_clients,
        serving.against_baseline,
        serving.memory,
        storing.to_disk,
        storing.to_memory,
        training.whole_models,
        training.python_overhead,
        trainers.trainers,
        jax_init.jax_models,
        training.converting,
        configs.config_to_plan,
        hub.hub_clients,
        checkpoints.from_page_cache,
        checkpoints.from_disk,
        checkpoints.verify_beside_generate,
        mounting.mount,
        probing.probe,
        probing.probe_sequences,
        scorecard.scorecard,
        interfaces.interfaces,
        scaling.ten_times,
        gpu.gpu,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench")
    parser.add_argument("group", nargs="?", choices=GROUPS)
    chosen = parser.parse_args().group
    cpu = re.findall(r"(?:model name|CPU part)\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    print(subprocess.check_output([COMMAND, "--version"], text=True).strip(), end="; ")
    print(f"{compute.CORES} x {cpu}; oneMKL {version('mkl')}; PyTorch {version('torch')}")
    print("Medians, then the median and the range of each round's ratio.")
    for name, group in GROUPS.items():
        if chosen in (None, name):
            print(f"\n{group.__doc__}", flush=True)
            group()


main()
