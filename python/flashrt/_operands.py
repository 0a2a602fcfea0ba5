"""The tensors of a call, each under the name of its field in flashrt.h."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Operand:
    name: str
    axes: str  # Of b (sequence), h (query head), g (KV head), i, j, and the widths d and e.
    float32: bool = False


_ROWS = [
    Operand("output", "bhie"),
    Operand("lse", "bhi", True),
    Operand("grad_output", "bhie"),
    Operand("grad_lse", "bhi", True),
    Operand("grad_query", "bhid"),
    Operand("grad_key", "bgjd"),
    Operand("grad_value", "bgje"),
]
_BROADCAST = [
    Operand("runtime_scale", "", True),
    Operand("slopes", "bh", True),
    Operand("bias", "bhij"),
    Operand("sinks", "h", True),
    Operand("offsets", "b"),
    Operand("query_valid", "bi"),
    Operand("key_valid", "bj"),
    Operand("query_segments", "bi"),
    Operand("key_segments", "bj"),
    Operand("mask", "bhij"),
]
_OTHERS = [
    Operand("query", "bhid"),
    Operand("key", "bgjd"),
    Operand("value", "bgje"),
    Operand("query_starts", "s"),
    Operand("key_starts", "s"),
    Operand("page_table", "bp"),
    Operand("key_lengths", "b"),
    Operand("dropout_seed", "2"),
    Operand("probabilities", "bhij", True),
    Operand("grad_bias", "bhij", True),
    Operand("grad_sinks", "h", True),
]
OPERANDS = {operand.name: operand for operand in _ROWS + _BROADCAST + _OTHERS}
PER_TOKEN = tuple(operand.name for operand in _ROWS)
BROADCAST = tuple(operand.name for operand in _BROADCAST)
TABLES = ("query_starts", "key_starts", "page_table", "key_lengths", "dropout_seed")
INPUTS = ("query", "key", "value")
OPTIONAL_INPUTS = (*BROADCAST, *TABLES)
OPTIONAL_GRADIENTS = ("bias", "sinks")
