"""Reads a plan off a model's own init code.

The constructor runs on real CPU tensors, so no library takes the short cuts that it takes on the
meta device. But fills are only noted, so their memory is never touched and costs nothing. Beside
each storage stands a description of its elements, in the plan's own terms. An operation whose
result can be described is put off too. Any other runs for real, after all that it depends on.
"""
