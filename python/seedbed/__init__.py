"""Initial weights as a pure function of a plan and a seed.

`seedbed.torch` and `seedbed.jax` fill those frameworks' tensors. Import them by name.
"""

from ._library import Error
from ._plan import Plan, Tensor

__all__ = ["Error", "Plan", "Tensor"]
