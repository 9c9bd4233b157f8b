"""Fills PyTorch models in place, and reads plans off their own init code."""

from ._init import Selection, init_, verify
from ._trace import TraceWarning, build, trace

__all__ = ["Selection", "TraceWarning", "build", "init_", "trace", "verify"]
