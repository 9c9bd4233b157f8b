"""Fills PyTorch models in place, and reads plans off their own init code."""

from ._init import Selection, init_, verify

__all__ = ["Selection", "init_", "verify"]
