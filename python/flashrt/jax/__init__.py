"""Fuses the attention in a JAX function. docs/jax.md has an example.

program.py    traces a function, has the bridge transform it, and calls the result
describe.py   writes a jaxpr for the bridge, by the table in rules.py
dropout.py    finds dropout there, if the kernels may draw
arrays.py     what the passes made, in jax.numpy
attention.py  the kernels as a differentiable function
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import jax

from ..bridge.report import Report
from .program import Options, call_fused

__all__ = ["explain", "fuse"]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def fuse(function: Callable[Arguments, Result], **options: Any) -> Callable[Arguments, Result]:
    """The same function, with Flash's kernels for its attention. Differentiate it afterwards.

    It is traced and compiled in each call, so call it under `jax.jit`.
    """
    checked = Options(**options)

    @functools.wraps(function, updated=())
    def fused(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        report = Report()
        result: Result = call_fused(lambda: function(*args, **kwargs), checked, report)
        if checked.strict:
            report.require_fusion()
        return result

    return fused


def explain(
    function: Callable[..., Any],
    /,
    *inputs: Any,
    options: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Report:
    """Says what `fuse(function, **options)` would fuse for these inputs. It computes nothing."""
    report, checked = Report(), Options(**options or {})
    jax.eval_shape(lambda: call_fused(lambda: function(*inputs, **keywords), checked, report))
    return report
