"""Compiles with the flash backend's rewrite, and compares with eager."""

import contextlib
import unittest
import warnings
from unittest import mock

import torch
from flashrt.torch import compile as flash
from torch._dynamo.backends.debugging import aot_eager
from torch.utils import _pytree as pytree

B, H, S, D = 2, 4, 13, 8


def qkv(*shape, **options):
    return [torch.randn(shape or (B, H, S, D), requires_grad=True, **options) for _ in "qkv"]


def causal(scores):
    rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape[-2:])
    return scores.masked_fill(columns > rows[:, None], -torch.inf)


def attend(q, k, v):
    return causal(q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


def kernel_calls(function, *inputs):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*inputs)

    def is_ours(event):
        return event is not None and event.name.startswith("flashrt::")

    return sum(is_ours(event) and not is_ours(event.cpu_parent) for event in profile.events())


class CompileTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        torch.compiler.reset()
        self.enterContext(warnings.catch_warnings())
        warnings.filterwarnings("error", "Flash left a graph")
        self.reports = []
        fuse = flash._fuse

        def recording(*args):
            self.reports.append(fuse(*args))
            return self.reports[-1]

        self.enterContext(mock.patch.object(flash, "_fuse", recording))

    def without_inductor(self):
        """Autodiff is traced as under Inductor, whose C++ would take most of the time."""
        wrapper = torch._TorchCompileInductorWrapper
        self.enterContext(mock.patch.object(wrapper, "__call__", staticmethod(aot_eager)))

    @property
    def fused(self):
        return [row for report in self.reports for row in report.fused]

    def assert_like_eager(self, function, *inputs, fused=1, tolerance=1e-5, mode=None, **settings):
        """In results, in the gradients of inputs and parameters, and in what becomes of the inputs."""
        compiled = torch.compile(function, backend=flash.backend, **settings)
        weights = list(function.parameters()) if isinstance(function, torch.nn.Module) else []

        def outcome(run):
            own = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
            with mode or contextlib.nullcontext():
                results = pytree.tree_leaves(run(*own))
            loss = sum((x * torch.arange(x.numel()).view_as(x).cos()).sum() for x in results)
            leaves = [x for x in own + weights if x.requires_grad] * loss.requires_grad
            return (
                results,
                own,
                leaves and torch.autograd.grad(loss, leaves, materialize_grads=True),
            )

        torch.testing.assert_close(
            outcome(compiled), outcome(function), atol=tolerance, rtol=tolerance, equal_nan=True
        )
        self.assertEqual(len(self.fused), fused, self.reports)
        return compiled
