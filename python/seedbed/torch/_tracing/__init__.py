"""Reads a plan off a model's own init code.

The constructor runs on real CPU tensors, so no library takes the short cuts that it takes on the
meta device. But fills are only noted, so their memory is never touched and costs nothing. Beside
each storage stands a description of its regions: constants, or views of random draws. An operation
whose result can be described is put off too. Any other runs for real, on numbers that are made from
the descriptions.

Which key makes a draw's numbers is known only at the end, when the tensors have names. So a
constructor that reads random numbers runs a second time, with each draw pinned to its key.

Most tensors are filled whole by one call and never looked at again. They take a short way at both
ends: `repeats` answers the call, and `Traced` gives the draw to its tensor without a search.
"""
