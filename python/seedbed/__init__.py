"""Initial weights as a pure function of a plan and a seed.

`seedbed.torch` and `seedbed.jax` fill those frameworks' tensors. Import them by name.
"""

from ._library import Error
from ._plan import Plan, Tensor
from ._probe import Report, calibrate, probe

__all__ = ["Error", "Plan", "Report", "Tensor", "calibrate", "probe"]
