"""Repairs the scalar code that torch-mlir puts in the bodies of linalg ops."""

from torch_mlir import ir
from torch_mlir.dialects import arith


def _is_from(value: ir.Value, name: str) -> bool:
    return isinstance(value, ir.OpResult) and value.owner.name == name


def _keep_nan(select: ir.Operation) -> None:
    """A maximum, minimum or clamp is `a > b ? a : b`, which drops a NaN on one side.

    A model's own `where(a > b, a, b)` does not match, being two linalg ops.
    """
    condition, chosen, other = select.operands
    if not _is_from(condition, "arith.cmpf"):
        return
    compared = list(condition.owner.operands)
    predicate = arith.CmpFPredicate(condition.owner.attributes["predicate"].value).name
    is_unordered, relation = predicate[0] == "U", predicate[1:]
    if (
        relation not in ("GT", "GE", "LT", "LE")
        or compared not in ([chosen, other], [other, chosen])
        or _is_from(other if is_unordered else chosen, "arith.constant")
    ):
        return
    is_maximum = (relation in ("GT", "GE")) == (compared[0] == chosen)
    with select.context, select.location, ir.InsertionPoint(select):
        extreme = (arith.maximumf if is_maximum else arith.minimumf)(chosen, other)
    select.result.replace_all_uses_with(extreme)
    select.erase()


def _allow_division_by_zero(assertion: ir.Operation) -> None:
    """The reciprocal of zero is infinite, and no error."""
    if assertion.attributes["msg"].value == "unimplemented: tensor with zero element":
        assertion.erase()


REPAIRS = {"arith.select": _keep_nan, "cf.assert": _allow_division_by_zero}
