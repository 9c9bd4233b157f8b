"""From a model's config to its plan."""

import math
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import seedbed

from .product import COMMAND
from .programs import cost
from .turns import verdict

MOST_SECONDS = 5
IMPORTS = "import seedbed.torch, transformers; transformers.DeepseekV3ForCausalLM"


def config_to_plan() -> None:
    """`seedbed trace` of DeepSeek-V3's config, beside a process that only imports the model"""
    import transformers

    with TemporaryDirectory() as folder:
        transformers.DeepseekV3Config(dtype="bfloat16").save_pretrained(folder)
        output = Path(folder, "plan.json")
        trace = ("env", f"SEEDBED_PYTHON={sys.executable}", COMMAND, "trace", folder, "-o")
        rounds = []
        for _ in range(4):
            output.unlink(missing_ok=True)
            rounds.append((cost(*trace, output)[0], cost(sys.executable, "-c", IMPORTS)[0]))
        plan = seedbed.Plan(output)
    whole, imports = map(statistics.median, zip(*rounds[1:], strict=True))
    size = sum(math.prod(tensor.shape) for tensor in plan.tensors.values())
    extra = whole - imports
    print(
        f"  {size / 1e9:.0f}B weights in {len(plan.tensors)} tensors: {whole:.1f} s, which is "
        f"{extra:.1f} s beyond the imports  {verdict(MOST_SECONDS, extra < MOST_SECONDS)}"
    )
