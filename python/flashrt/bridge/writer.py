"""Writes one MLIR function as text, and remembers which ops stand for which of a framework's nodes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from .scalars import Body, Scalar

Size: TypeAlias = Any  # An int, or a framework's symbolic expression, which == compares by form.
Shape: TypeAlias = tuple[Size, ...]
Loops: TypeAlias = Sequence[int | None]  # The loop along each axis; None for a broadcast axis of 1.

# Computes an opaque call when it is read back: function(arrays, *operands) gives a list of results.
Function: TypeAlias = Callable[..., Sequence[Any]]


class Type(NamedTuple):
    element: str
    shape: Shape | None = None  # None for a scalar.

    def __str__(self) -> str:
        if self.shape is None:
            return self.element
        sizes = "".join(f"{size if isinstance(size, int) else '?'}x" for size in self.shape)
        return f"tensor<{sizes}{self.element}>"


@dataclass(frozen=True)
class Value:
    """A value of the function's own block. The passes' answer calls it by the same number."""

    number: int
    type: Type = field(compare=False)

    @property
    def name(self) -> str:
        return f"%v{self.number}"

    @property
    def element(self) -> str:
        return self.type.element

    @property
    def shape(self) -> Shape:
        return self.type.shape or ()


@dataclass(eq=False)
class Unit:
    """A node of the framework's graph. While the passes leave its ops alone, it stands for them."""

    node: Any
    first_value: int  # Earlier values are its inputs.
    ops: range = range(0)
    outputs: list[Value | None] = field(default_factory=list)


def names(values: Iterable[Value | Scalar]) -> str:
    return ", ".join(value.name for value in values)


def types(values: Iterable[Value]) -> str:
    return ", ".join(str(value.type) for value in values)


def _quoted(text: str) -> str:
    plain = (
        chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}"
        for c in text.encode(errors="replace")
    )
    return f'"{"".join(plain)}"'


class Writer:
    def __init__(self, arguments: Sequence[Type]) -> None:
        self.arguments = [Value(number, kind) for number, kind in enumerate(arguments)]
        self.units: list[Unit] = []
        self.functions: list[Function] = []
        self.random: set[int] = set()  # The results of calls that must not be made twice.
        self.detached: set[int] = set()  # The places whose results pass no gradient.
        self.sizes: dict[Size, Value] = {}
        self._lines: list[str] = []
        self._resources: list[str] = []
        self._count = len(arguments)
        self._location = "unknown"

    def at(self, place: int, name: str, file: str, line: int) -> None:
        """Sets the location of the ops that follow. Whatever the passes make of them keeps `place`."""
        position = f"{_quoted(file)}:{line}:{place}"
        self._location = f"{_quoted(name)}({position})" if name else position

    @contextmanager
    def unit(self, node: Any) -> Iterator[Unit]:
        first, unit = len(self._lines), Unit(node, self._count)
        yield unit
        unit.ops = range(first, len(self._lines))
        self.units.append(unit)

    def emit_all(self, text: str, results: Sequence[Type]) -> list[Value]:
        values = [Value(self._count + n, kind) for n, kind in enumerate(results)]
        self._count += len(values)
        self._lines.append(f"{names(values)}{' = ' * bool(values)}{text} loc({self._location})")
        return values

    def emit(self, text: str, result: Type) -> Value:
        return self.emit_all(text, [result])[0]

    def size(self, size: Size) -> Value:
        """A size as an index."""
        if size not in self.sizes:
            self.sizes[size] = self.compute_size(size)
        return self.sizes[size]

    def compute_size(self, size: Size) -> Value:
        """A framework with symbolic sizes overrides this."""
        return self.emit(f"arith.constant {size} : index", Type("index"))

    def mixed(self, sizes: Iterable[Size]) -> str:
        """Sizes as an op takes them in brackets."""
        return ", ".join(str(n) if isinstance(n, int) else self.size(n).name for n in sizes)

    def empty(self, kind: Type) -> Value:
        dynamic = self.mixed(n for n in kind.shape or () if not isinstance(n, int))
        return self.emit(f"tensor.empty({dynamic}) : {kind}", kind)

    def stored(self, kind: Type, data: bytes) -> Value:
        """A constant, from its elements in row-major order. A boolean takes a byte."""
        name = f"stored{len(self._resources)}"
        self._resources.append(f'{name}: "0x08000000{data.hex()}"')
        return self.emit(f"arith.constant dense_resource<{name}> : {kind}", kind)

    def call(
        self,
        operands: Sequence[Value],
        results: Sequence[Type],
        function: Function | None,
        *marks: str,
    ) -> list[Value]:
        """Something that linalg cannot say. Without a function, it must be the whole of its unit."""
        attributes = ", ".join([*marks, *([self._register(function)] if function else [])])
        signature = f"({types(operands)}) -> ({', '.join(map(str, results))})"
        return self.emit_all(
            f'"bridge.call"({names(operands)}) {{{attributes}}} : {signature}', results
        )

    def call_in(
        self, body: Body, operands: Sequence[Scalar], element: str, function: Function
    ) -> Scalar:
        """The same for an element-wise function, which is later given arrays that broadcast."""
        signature = f"({', '.join(x.element for x in operands)}) -> {element}"
        return body.emit(
            f'"bridge.call"({names(operands)}) {{{self._register(function)}}} : {signature}',
            element,
        )

    def _register(self, function: Function) -> str:
        self.functions.append(function)
        return f"function = {len(self.functions) - 1}"

    def generic(
        self,
        inputs: Sequence[tuple[Value, Loops]],
        output: tuple[Value, Loops],
        compute: Callable[..., Scalar],
    ) -> Value:
        """`compute(body, *elements)` is given those of the inputs and then that of the output.

        A loop that the output does not follow is a reduction.
        """
        operands = [*inputs, output]
        count = 1 + max((n for _, loops in operands for n in loops if n is not None), default=-1)
        head = ", ".join(f"d{n}" for n in range(count))
        maps = ", ".join(
            f"affine_map<({head}) -> ({', '.join('0' if n is None else f'd{n}' for n in loops)})>"
            for _, loops in operands
        )
        kinds = ", ".join('"parallel"' if n in output[1] else '"reduction"' for n in range(count))
        elements = [Scalar(f"%e{n}", x.element) for n, (x, _) in enumerate(operands)]
        body = Body()
        result = compute(body, *elements)
        sources, start = [x for x, _ in inputs], output[0]
        return self.emit(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
            + (f"ins({names(sources)} : {types(sources)}) " if sources else "")
            + f"outs({start.name} : {start.type}) {{ "
            + f"^bb0({', '.join(f'{x.name}: {x.element}' for x in elements)}): "
            + f"{' '.join(body.lines)} linalg.yield {result.name} : {result.element} }} -> {start.type}",
            start.type,
        )

    def finish(self, results: Sequence[Value]) -> str:
        """The module's text."""
        arguments = ", ".join(f"{x.name}: {x.type}" for x in self.arguments)
        returned = f"return {names(results)} : {types(results)}" if results else "return"
        lines = [
            f"func.func @main({arguments}) -> ({types(results)}) {{",
            *self._lines,
            returned,
            "}",
        ]
        if self._resources:
            lines.append(
                f"{{-# dialect_resources: {{ builtin: {{ {', '.join(self._resources)} }} }} #-}}"
            )
        return "\n".join(lines)
