"""Factories for some of the variants that torch.compile is tested with."""

import functools
import sys
from pathlib import Path

import torch
from modules import Function

sys.path.append(str(Path(__file__).resolve().parents[2] / "Python"))
import variants


def _factory(name):
    variant = variants.unusual(37)[name]
    inputs = *torch.randn(3, 1, variants.HEADS, 37, 8), *variant.tables
    return Function(variant.attend), inputs


geometry, embedded, bits = (
    functools.partial(_factory, x) for x in ("geometry", "embedded", "bits")
)
