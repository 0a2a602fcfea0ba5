"""The options that are not tensors: their checks, and their fields in the runtime's parameters.

ctypes wraps an integer that does not fit its field and flushes a tiny float to zero, both silently.
"""

import math
import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _abi
from ._element_types import ELEMENT_TYPES
from ._library import choose

_LEAST_FLOAT32 = 2.0**-126
_FLOAT_TYPES = ("float32", "float16", "bfloat16")


def count(name: str, value: Any, bits: int = 63) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, but is {value!r}") from None
    if not 0 <= number < 2**bits:
        raise ValueError(f"{name} must be at least 0 and below 2**{bits}, but is {number}")
    return number


def _count32(name: str, value: object) -> int:
    return count(name, value, bits=31)


def _real(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, but is {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, but is {value}")
    return float(value)


def _cap(name: str, value: object) -> float:
    """A cap of 0 means none, so no other may round to it."""
    cap = _real(name, value)
    if 0 < abs(cap) < _LEAST_FLOAT32:
        raise ValueError(f"{name} is {cap}, which is too small for float32")
    return cap


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, but is {value!r}")
    return bool(value)


def _side(_: str, value: object) -> int:
    return count("a window's side", value)


def _float_type(name: str, value: object) -> str:
    """From a name, or from a type of NumPy's or PyTorch's."""
    spelled = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
    return choose(name, spelled, _FLOAT_TYPES)


def _one_of(choices: Mapping[str, int]) -> Callable[[str, object], str]:
    return lambda name, value: choose(name, value, choices)


# Each check returns a plain value of the type beside it, which is as PyTorch's schemas spell it.
SETTINGS: dict[str, tuple[str, Callable[[str, Any], Any]]] = {
    "scale": ("float", _real),
    "cap": ("float", _cap),
    "causal": ("bool", _flag),
    "window_left": ("SymInt", _side),
    "window_right": ("SymInt", _side),
    "alignment": ("str", _one_of(_abi.ALIGNMENTS)),
    "empty_rows": ("str", _one_of(_abi.EMPTY_ROWS)),
    "hidden_score": ("float", _real),
    "score_type": ("str", _float_type),
    "max_query_length": ("SymInt", count),
    "max_key_length": ("SymInt", count),
    "check_tables": ("bool", lambda _, value: bool(value)),
    "dropout": ("float", _real),
    "first_head": ("SymInt", _count32),
    "backend": ("str", lambda _, value: choose("device", value, _abi.DEVICES)),
    "threads": ("int", _count32),
}


def check(name: str, value: object) -> Any:
    return SETTINGS[name][1](name, value)


def store(params: Any, given: Mapping[str, Any]) -> None:
    """Sets the fields that do not depend on the tensors, from settings that have been checked."""
    if "alignment" in given and "offsets" in given:
        raise ValueError("offsets takes the place of alignment; give only one of them")
    params.scale = given.get("scale", math.nan)
    for name in ("cap", "hidden_score", "dropout", "causal", "threads", "first_head"):
        setattr(params, name, given.get(name, 0))
    params.window_left = given.get("window_left", _abi.UNBOUNDED)
    params.window_right = given.get("window_right", _abi.UNBOUNDED)
    params.alignment = _abi.ALIGNMENTS[given.get("alignment", "top_left")]
    params.empty_rows = _abi.EMPTY_ROWS[given.get("empty_rows", "zero")]
    params.score_type = ELEMENT_TYPES[given.get("score_type", "float32")].code
