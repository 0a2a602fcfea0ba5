"""The scalar code inside a linalg op."""

import math
from dataclasses import dataclass
from typing import TypeAlias

Number: TypeAlias = bool | int | float

FLOATS = {"f16": 16, "bf16": 16, "f32": 32, "f64": 64}
INTEGERS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64}
ORDINARY = FLOATS | INTEGERS  # Any other type is only passed between opaque calls.
FLOAT8 = "f8E4M3FN"  # But this one is also widened to a float, as a quantised cache is.

_INFINITY = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0xFF << 23, "f64": 0x7FF << 52}

# Functions of one float, which have the same names in MLIR and in the frameworks.
MATH: tuple[str, ...] = ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf")
MATH += ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh")
MATH += ("sqrt", "rsqrt", "floor", "ceil", "trunc")

# Each function's op on floats, on integers and on booleans.
_OPS: dict[str, tuple[str | None, str | None, str | None]] = {
    "add": ("arith.addf", "arith.addi", "arith.ori"),
    "subtract": ("arith.subf", "arith.subi", None),
    "multiply": ("arith.mulf", "arith.muli", "arith.andi"),
    "divide": ("arith.divf", "arith.divsi", None),
    "floor_divide": (None, "arith.floordivsi", None),
    "fmod": ("arith.remf", "arith.remsi", None),
    "maximum": ("arith.maximumf", "arith.maxsi", "arith.ori"),
    "minimum": ("arith.minimumf", "arith.minsi", "arith.andi"),
    "and": (None, "arith.andi", "arith.andi"),
    "or": (None, "arith.ori", "arith.ori"),
    "xor": (None, "arith.xori", "arith.xori"),
    "negative": ("arith.negf", None, None),
    "abs": ("math.absf", "math.absi", None),
    "power": ("math.powf", None, None),
    "atan2": ("math.atan2", None, None),
    "round": ("math.roundeven", None, None),
    "shift_left": (None, "arith.shli", None),
    "shift_right": (None, "arith.shrsi", None),
    **{name: (f"math.{name}", None, None) for name in MATH},
}
_COMPARISONS = {
    "equal": ("arith.cmpf oeq,", "arith.cmpi eq,", "arith.cmpi eq,"),
    "not_equal": ("arith.cmpf une,", "arith.cmpi ne,", "arith.cmpi ne,"),
    "less": ("arith.cmpf olt,", "arith.cmpi slt,", None),
    "less_equal": ("arith.cmpf ole,", "arith.cmpi sle,", None),
    "greater": ("arith.cmpf ogt,", "arith.cmpi sgt,", None),
    "greater_equal": ("arith.cmpf oge,", "arith.cmpi sge,", None),
}


def op_for(function: str, element: str) -> str | None:
    ops = _COMPARISONS.get(function) or _OPS[function]
    return ops[0 if element in FLOATS else 2 if element == "i1" else 1]


def literal(number: Number, element: str) -> str:
    """As MLIR reads it. An integer that does not fit wraps, as in a cast."""
    if element == "i1":
        return "true" if number else "false"
    if element not in FLOATS:
        half = 2 ** (INTEGERS.get(element, 64) - 1)
        return str((int(number) + half) % (2 * half) - half)
    if math.isfinite(number):
        return f"{number:.17e}"
    sign = 1 << (FLOATS[element] - 1)
    return hex(sign - 1 if math.isnan(number) else _INFINITY[element] | sign * (number < 0))


@dataclass(frozen=True)
class Scalar:
    name: str
    element: str


class Body:
    """Collects the lines of one body. A Python number takes the type of the scalar beside it."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def emit(self, text: str, element: str) -> Scalar:
        result = Scalar(f"%s{len(self.lines)}", element)
        self.lines.append(f"{result.name} = {text}")
        return result

    def index(self, loop: int) -> Scalar:
        return self.cast(self.emit(f"linalg.index {loop} : index", "index"), "i64")

    def cast(self, x: Scalar | Number, element: str) -> Scalar:
        if not isinstance(x, Scalar):
            suffix = "" if element == "i1" else f" : {element}"
            return self.emit(f"arith.constant {literal(x, element)}{suffix}", element)
        if x.element == element:
            return x
        if element == "i1":
            return self.apply("not_equal", x, 0)
        if {x.element, element} == {"f16", "bf16"}:
            return self.cast(self.cast(x, "f32"), element)
        if "index" in (x.element, element) and "i64" not in (x.element, element):
            return self.cast(self.cast(x, "i64"), element)
        return self.emit(
            f"arith.{_cast(x.element, element)} {x.name} : {x.element} to {element}", element
        )

    def apply(self, function: str, *operands: Scalar | Number) -> Scalar:
        element = next(x.element for x in operands if isinstance(x, Scalar))
        names = ", ".join(self.cast(x, element).name for x in operands)
        result = "i1" if function in _COMPARISONS else element
        return self.emit(f"{op_for(function, element)} {names} : {element}", result)

    def where(self, test: Scalar, x: Scalar | Number, y: Scalar | Number, element: str) -> Scalar:
        names = (self.cast(test, "i1").name, self.cast(x, element).name, self.cast(y, element).name)
        return self.emit(f"arith.select {', '.join(names)} : {element}", element)


def _cast(source: str, target: str) -> str:
    if "index" in (source, target):
        return "index_cast"
    if source == FLOAT8:
        return "extf"
    widens = ORDINARY[source] < ORDINARY[target]
    if source in FLOATS:
        return "fptosi" if target in INTEGERS else "extf" if widens else "truncf"
    if source == "i1":
        return "uitofp" if target in FLOATS else "extui"
    return "sitofp" if target in FLOATS else "extsi" if widens else "trunci"
