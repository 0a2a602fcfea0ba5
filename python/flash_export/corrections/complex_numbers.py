"""Complex tensors, as in rotary embeddings, become real ones with a last axis of 2.

Each op on them is spelled `view_as_complex(f(view_as_real(x)))`. In a chain of such ops the views
then meet, and `cancel_views` removes them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from ..console import ExportError
from ..places import describe
from .rule import Op, Rule, rule

aten = torch.ops.aten

Parts = tuple[Any, Any]

_VIEWS = aten.view_as_real.default, aten.view_as_complex.default

# These, and all views, treat the real and the imaginary part alike.
_LINEAR = "cat stack clone contiguous index index_select gather embedding repeat repeat_interleave"
_LINEAR += " _unsafe_view flip roll neg sum mean"


def _is_complex(x: Any) -> bool:
    return isinstance(x, complex) or (isinstance(x, Tensor) and x.is_complex())


def _parts(x: Any) -> Parts:
    if isinstance(x, Tensor) and x.is_complex():
        pairs = torch.view_as_real(x)
        return pairs.select(-1, 0), pairs.select(-1, 1)
    return (x, torch.zeros_like(x)) if isinstance(x, Tensor) else (x.real, x.imag)


def _join(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1))


def _multiply(x: Any, y: Any) -> Tensor:
    (a, b), (c, d) = _parts(x), _parts(y)
    return _join(a * c - b * d, a * d + b * c)


def _add(x: Any, y: Any, alpha: Any = 1) -> Tensor:
    (a, b), (c, d) = _parts(x), _parts(y)
    return _join(a + alpha * c, b + alpha * d)


def _polar(length: Tensor, angle: Tensor) -> Tensor:
    return _join(length * angle.cos(), length * angle.sin())


def _conjugate(x: Tensor) -> Tensor:
    return _join(_parts(x)[0], -_parts(x)[1])


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "add": _add,
    "complex": _join,
    "_conj": _conjugate,
    "conj": _conjugate,
    "conj_physical": _conjugate,
    "exp": lambda x: _polar(_parts(x)[0].exp(), _parts(x)[1]),
    "imag": lambda x: _parts(x)[1],
    "mul": _multiply,
    "polar": _polar,
    "real": lambda x: _parts(x)[0],
    "sub": lambda x, y, alpha=1: _add(x, y, -alpha),
}


def _in_parts(op: Op, *args: Any, **kwargs: Any) -> Any:
    name = op.overloadpacket.__name__
    takes_complex = any(map(_is_complex, tree_leaves(args)))
    if name in ("to", "_to_copy", "type_as"):
        dtype = op(*args, **kwargs).dtype
        if dtype.is_complex:
            return _join(*(part.to(dtype.to_real()) for part in _parts(args[0])))
        return _parts(args[0])[0].to(dtype) if takes_complex else NotImplemented
    if not takes_complex and name not in ("complex", "polar"):
        return NotImplemented
    if name in _FORMULAS:
        return _FORMULAS[name](*args, **kwargs)
    if not (op.is_view or name in _LINEAR.split()):
        return NotImplemented

    def on_part(index: int) -> Any:
        def pick(x: Tensor) -> Tensor:
            return _parts(x)[index].contiguous() if x.is_complex() or x.is_floating_point() else x

        return op(*tree_map_only(Tensor, pick, args), **kwargs)

    return tree_map(_join, on_part(0), on_part(1))


def _touches_complex(node: torch.fx.Node) -> bool:
    values = [near.meta.get("val") for near in (node, *node.all_input_nodes)]
    return any(map(_is_complex, tree_leaves(values)))


def rules_for(graph: torch.fx.Graph) -> list[Rule]:
    ops = {node.target for node in graph.nodes if _touches_complex(node)}
    if ops:  # Others decompose into these.
        ops.update(
            rule("view _unsafe_view expand slice select unsqueeze permute clone _to_copy")(
                _in_parts
            ).ops
        )
    return [
        Rule(
            [op for op in ops if isinstance(op, torch._ops.OpOverload) and op not in _VIEWS],
            _in_parts,
        )
    ]


def cancel_views(program: torch.export.ExportedProgram) -> None:
    """Leaves no complex tensor in a program that the rules have been applied to."""
    signature, graph = program.graph_signature, program.graph
    stored = {spec.arg.name: spec.target for spec in signature.input_specs if spec.target}
    for node in graph.find_nodes(op="call_function", target=aten.view_as_real.default):
        (source,) = node.args
        if source.target is aten.view_as_complex.default:
            node.replace_all_uses_with(source.args[0])
        elif source.name in stored:
            node.replace_all_uses_with(source)
            source.meta |= {"val": node.meta["val"], "tensor_meta": None}
    graph.eliminate_dead_code()
    for table in program.state_dict, program.constants:
        table.update(
            {
                name: torch.view_as_real(x.resolve_conj())
                for name, x in table.items()
                if _is_complex(x)
            }
        )

    left = [node for node in graph.nodes if _touches_complex(node) and node.target not in _VIEWS]
    for node in left:
        if node.op == "call_function":
            raise ExportError(f"cannot export {node.target} on complex numbers, {describe(node)}")
    if any(node.op == "output" or node.name not in stored for node in left):
        raise ExportError("a graph cannot take or return complex numbers; use torch.view_as_real")
