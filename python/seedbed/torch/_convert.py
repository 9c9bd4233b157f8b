"""`convert`."""

from collections.abc import Callable, Mapping

import torch

from .._plan import Plan, as_plan
from .._source import Source
from ._collector import collecting_seldom
from ._init import refuse_inside_a_trace

Converter = Callable[[dict[str, torch.Tensor]], Mapping[str, torch.Tensor]]


@collecting_seldom()
def convert(plan: Plan | Source, function: Converter) -> Plan:
    """Runs a checkpoint converter on a plan, and returns the plan of its result.

    Args:
        function: from a dict of tensors to another. It gets the plan's saved tensors, under their
            aliases too, on the meta device. It may rearrange, join, pad and cast them, and apply a
            view's steps, but it cannot read their numbers.
    """
    # Late, since it needs private names of PyTorch, which init_ can do without.
    from ._converting.layout import converted

    refuse_inside_a_trace("convert")
    return converted(as_plan(plan), function)
