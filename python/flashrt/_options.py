"""The keyword arguments of every call."""

import difflib
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias, TypedDict

from ._operands import OPERANDS

Tensor: TypeAlias = Any  # A NumPy array, or anything with __dlpack__ and __dlpack_device__.
Allocator: TypeAlias = Callable[[tuple[int, ...], str], Tensor]


class Options(TypedDict, total=False):
    """Axes are b (sequence), h (query head), g (KV head), i (query) and j (key).

    None is the default of each. Inputs broadcast as in NumPy, except for the tables of starts,
    pages and lengths.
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
    empty_rows: Literal["zero", "mean", "fill", "penalty", "nan", "fill_then_bias"] | None
    hidden_score: float | None
    score_type: Any  # "float16" or "bfloat16", or such a type of NumPy's or PyTorch's.

    # Packed and paged addressing.
    query_starts: Tensor | None  # [b + 1]
    key_starts: Tensor | None  # [b + 1]
    page_table: Tensor | None  # [b, pages]
    key_lengths: Tensor | None  # [b]
    max_query_length: int | None
    max_key_length: int | None
    check_tables: bool | None  # Waits for a CUDA stream to check them; the CPU always does.

    # For keys and values of int8 or float8_e4m3fn. Packed or paged, they have the key's axes too.
    key_scale: Tensor | None  # [b, g, j] float32
    value_scale: Tensor | None  # [b, g, j] float32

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


_NAMES = frozenset(Options.__annotations__)
# The operand that a keyword is, if its value is a tensor.
KEYWORD_OPERANDS = {name: name for name in OPERANDS} | {"scale": "runtime_scale"}


def is_tensor(value: object) -> bool:
    # Numbers come first because Dynamo cannot look for an attribute of a symbolic one.
    return not isinstance(value, (int, float)) and hasattr(value, "__dlpack__")


def arguments(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not None, under the names of operands and settings.

    Those differ in three places: a `scale` that is a tensor is `runtime_scale`, `window` is
    `window_left` and `window_right`, and `device` is `backend`.
    """
    for name in options:
        if name not in _NAMES:
            near = difflib.get_close_matches(name, _NAMES, n=1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise TypeError(f"there is no option {name!r}{hint}")
    given = dict(options)
    if is_tensor(given.get("scale")):
        given["runtime_scale"] = given.pop("scale")
    if (window := given.pop("window", None)) is not None:
        if not isinstance(window, (tuple, list)) or len(window) != 2:
            raise TypeError(
                f"window must be (left, right), with None for no bound, but is {window!r}"
            )
        given["window_left"], given["window_right"] = window
    given["backend"] = given.pop("device", None)
    return {name: item for name, item in given.items() if item is not None}
