"""The keyword arguments of every call, and the checks of those that are not tensors."""

import difflib
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np

from . import _abi
from ._library import choose

Tensor: TypeAlias = Any  # A NumPy array, or anything with __dlpack__ and __dlpack_device__.
Allocator: TypeAlias = Callable[[tuple[int, ...], str], Tensor]


class Options(TypedDict, total=False):
    """Axes are b (sequence), h (query head), i (query) and j (key). None is the default of each.

    Inputs broadcast as in NumPy, except for the tables of starts, pages and lengths.
    """

    # Scores.
    scale: float | Tensor | None  # 1 / sqrt(width) by default. A tensor is [] float32.
    cap: float | None
    slopes: Tensor | None  # [b, h] float32
    bias: Tensor | None  # [b, h, i, j]
    sinks: Tensor | None  # [h] float32

    # Visibility.
    causal: bool | None
    window: tuple[int | None, int | None] | None  # Inclusive distances to the left and right.
    alignment: Literal["top_left", "bottom_right"] | None
    offsets: Tensor | None  # [b]
    query_valid: Tensor | None  # [b, i] bool
    key_valid: Tensor | None  # [b, j] bool
    query_segments: Tensor | None  # [b, i]
    key_segments: Tensor | None  # [b, j]
    mask: Tensor | None  # [b, h, i, j] bool; true is visible.
    empty_rows: Literal["zero", "mean", "fill", "penalty"] | None
    hidden_score: float | None

    # Packed and paged addressing.
    query_starts: Tensor | None  # [b + 1]
    key_starts: Tensor | None  # [b + 1]
    page_table: Tensor | None  # [b, pages]
    key_lengths: Tensor | None  # [b]
    max_query_length: int | None
    max_key_length: int | None
    check_tables: bool | None  # Waits for a CUDA stream to check them; the host always does.

    # Dropout.
    dropout: float | None
    dropout_seed: Tensor | None  # [2] int64: the seed, then the offset.
    first_head: int | None
    probabilities: Tensor | None  # [b, h, i, j] float32, written for debugging.

    # Where it runs.
    device: Literal["cpu", "cuda", "reference"] | None  # By default, where the tensors are.
    threads: int | None
    stream: int | None  # A CUstream.
    allocate: Allocator | None  # Gives a zeroed tensor of a shape and a type such as "float32".


def check_names(options: Options) -> None:
    for name in options.keys() - Options.__annotations__.keys():
        near = difflib.get_close_matches(name, Options.__annotations__, n=1)
        hint = f"; did you mean {near[0]!r}?" if near else ""
        raise TypeError(f"there is no option {name!r}{hint}")


def count(name: str, value: Any, bits: int = 63) -> int:
    """ctypes would silently wrap an integer that does not fit."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, but is {value!r}") from None
    if not 0 <= number < 2**bits:
        raise ValueError(f"{name} must be at least 0 and below 2**{bits}, but is {number}")
    return number


def _real(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, but is {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, but is {value}")
    return float(value)


def _window(window: object) -> list[int]:
    if not isinstance(window, tuple | list) or len(window) != 2:
        raise TypeError(f"window must be (left, right), with None for no bound, but is {window!r}")
    return [_abi.UNBOUNDED if side is None else count("a window's side", side) for side in window]


def is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__")


def set_scalars(params: _abi.Params, given: dict[str, Any]) -> None:
    """`given` holds the options that are not None."""
    params.scale = math.nan
    if "scale" in given and not is_tensor(given["scale"]):
        params.scale = _real("scale", given["scale"])
    for name in ("cap", "hidden_score", "dropout"):
        setattr(params, name, _real(name, given.get(name, 0.0)))
    for name in ("threads", "first_head"):
        setattr(params, name, count(name, given.get(name, 0), bits=31))

    causal = given.get("causal", False)
    if not isinstance(causal, bool | np.bool_):
        raise TypeError(f"causal must be True or False, but is {causal!r}")
    params.causal = bool(causal)
    params.window_left, params.window_right = _window(given.get("window", (None, None)))
    if "alignment" in given and "offsets" in given:
        raise ValueError("offsets takes the place of alignment; give only one of them")
    params.alignment = choose("alignment", given.get("alignment", "top_left"), _abi.ALIGNMENTS)
    params.empty_rows = choose("empty_rows", given.get("empty_rows", "zero"), _abi.EMPTY_ROWS)
