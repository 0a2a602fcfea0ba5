"""The table of ATen ops that the analysis can see through.

A rule takes a Site and the op's arguments, with a Value for each tensor. It returns the result, or
the first few results, or None to leave the op opaque. Where the passes move an op, what its rule wrote
is what runs, so a rule keeps the op's gradient as well as its value.
"""

from . import activations, arithmetic, dropout, indexing, reductions, views  # noqa: F401
from .site import RULES, Site

__all__ = ["RULES", "Site"]
