"""Writes linalg on tensors whose axes have names, so that operands broadcast by name.

An axis is a string of letters: "bh" is the batch and the heads folded together.
"""

import math
import struct
from dataclasses import dataclass

import numpy as np

NUMPY = {"f32": np.float32, "i32": np.int32, "i64": np.int64, "i1": np.bool_}
WIDTH = {"f32": 32, "f16": 16, "bf16": 16, "i32": 32, "i64": 64, "i1": 1}
LOWEST = {"f32": -3.4028234663852886e38, "bf16": -3.3895313892515355e38, "f16": -65504.0}


@dataclass(frozen=True)
class Tensor:
    name: str
    axes: tuple
    dtype: str


def literal(value, dtype):
    if dtype == "i1":
        return "true" if value else "false"
    if dtype[0] == "i":
        return str(int(value))
    if value == -math.inf:
        return {"f32": "0xFF800000", "f16": "0xFC00", "bf16": "0xFF80"}[dtype]
    return f"{struct.unpack('f', struct.pack('f', value))[0]:.9e}"


class Graph:
    def __init__(self, rng, sizes, dynamic):
        self.rng, self.sizes, self.dynamic = rng, dict(sizes), set(dynamic)
        self.lines, self.arguments, self.inputs = [], [], []
        self.dims = {}  # From a letter to the index value that holds its size.

    def size(self, axis):
        return math.prod(self.sizes[letter] for letter in axis)

    def is_dynamic(self, axis):
        return bool(self.dynamic & set(axis))

    def type(self, axes, dtype):
        shape = "".join(f"{'?' if self.is_dynamic(a) else self.size(a)}x" for a in axes)
        return f"tensor<{shape}{dtype}>"

    def type_of(self, x):
        return self.type(x.axes, x.dtype)

    def emit(self, text):
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name

    def scalar(self, value, dtype):
        text = str(value) if dtype == "index" else literal(value, dtype)
        return self.emit(f"arith.constant {text}" + ("" if dtype == "i1" else f" : {dtype}"))

    def dim(self, axis):
        """The size of an axis, as text for a list that takes numbers and values."""
        if not self.is_dynamic(axis):
            return str(self.size(axis))
        value = self.dims.get(axis[0]) or self.scalar(self.sizes[axis[0]], "index")
        for letter in axis[1:]:
            factor = self.dims.get(letter) or self.scalar(self.sizes[letter], "index")
            value = self.emit(f"arith.muli {value}, {factor} : index")
        return value

    def argument(self, axes, data, dtype="f32"):
        x = Tensor(f"%arg{len(self.arguments)}", tuple(axes), dtype)
        self.arguments.append(x)
        self.inputs.append(np.asarray(data, NUMPY[dtype]).reshape([self.size(a) for a in axes]))
        for number, axis in enumerate(axes):
            if axis in self.dynamic and axis not in self.dims:
                index = self.scalar(number, "index")
                self.dims[axis] = self.emit(f"tensor.dim {x.name}, {index} : {self.type_of(x)}")
        return x

    def stored(self, axes, data, dtype):
        def nest(part):
            return f"[{', '.join(map(nest, part))}]" if part.ndim else literal(part, dtype)

        data = np.broadcast_to(data, [self.size(a) for a in axes])
        name = self.emit(f"arith.constant dense<{nest(data)}> : {self.type(axes, dtype)}")
        return Tensor(name, tuple(axes), dtype)

    def constant(self, value, dtype):
        return self.stored((), value, dtype)

    def empty(self, axes, dtype):
        sizes = ", ".join(self.dim(a) for a in axes if self.is_dynamic(a))
        return Tensor(self.emit(f"tensor.empty({sizes}) : {self.type(axes, dtype)}"), axes, dtype)

    def filled(self, axes, value, dtype):
        out, scalar = self.empty(tuple(axes), dtype), self.scalar(value, dtype)
        return self.named("linalg.fill", f"{scalar} : {dtype}", out)

    def operands(self, xs):
        return f"{', '.join(x.name for x in xs)} : {', '.join(map(self.type_of, xs))}"

    def named(self, op, inputs, out, suffix=None):
        suffix = suffix or f"-> {self.type_of(out)}"
        name = self.emit(f"{op} ins({inputs}) outs({self.operands([out])}) {suffix}")
        return Tensor(name, out.axes, out.dtype)

    def generic(self, inputs, out, body):
        """The body reads %x0, %x1... and %out, and defines %y."""
        loops = list(dict.fromkeys(a for x in [out, *inputs] for a in x.axes))
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(x.axes)})>" for x in [*inputs, out]
        )
        kinds = ", ".join('"parallel"' if a in out.axes else '"reduction"' for a in loops)
        arguments = "".join(f"%x{n}: {x.dtype}, " for n, x in enumerate(inputs))
        name = self.emit(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
            + (f"ins({self.operands(inputs)}) " if inputs else "")
            + f"outs({self.operands([out])}) {{ ^bb0({arguments}%out: {out.dtype}): "
            + f"{body} linalg.yield %y : {out.dtype} }} -> {self.type_of(out)}"
        )
        return Tensor(name, out.axes, out.dtype)

    def arrange(self, x, axes):
        """Transposes or broadcasts."""
        axes = tuple(axes)
        if axes == x.axes:
            return x
        out = self.empty(axes, x.dtype)
        if len(axes) == len(x.axes) and self.rng.random() < 0.5:
            order = [x.axes.index(a) for a in axes]
            return self.named("linalg.transpose", self.operands([x]), out, f"permutation = {order}")
        true = self.scalar(True, "i1")
        return self.generic([x], out, f"%y = arith.select {true}, %x0, %x0 : {x.dtype}")

    def map(self, op, *xs, dtype=None):
        """Applies a scalar op. Numbers among the operands take the type of the last tensor."""
        source = [x for x in xs if isinstance(x, Tensor)][-1].dtype
        source = dtype if op == "arith.select" and dtype else source
        xs = [x if isinstance(x, Tensor) else self.constant(x, source) for x in xs]
        widest = max(xs, key=lambda x: len(x.axes))
        axes = tuple(dict.fromkeys(widest.axes + tuple(a for x in xs for a in x.axes)))
        if self.rng.random() < 0.25:
            xs = [self.arrange(x, axes) for x in xs]
        names = ", ".join(f"%x{n}" for n in range(len(xs)))
        result = "i1" if op.startswith("arith.cmp") else dtype or source
        types = f"{source} to {result}" if len(xs) == 1 and result != source else source
        return self.generic(xs, self.empty(axes, result), f"%y = {op} {names} : {types}")

    def commute(self, op, x, y):
        return self.map(op, *self.rng.sample([x, y], 2))

    def select(self, condition, x, y, dtype=None):
        dtype = dtype or (x if isinstance(x, Tensor) else y).dtype
        if self.rng.random() < 0.3:
            condition, x, y = self.map("arith.xori", condition, True), y, x
        return self.map("arith.select", condition, x, y, dtype=dtype)

    def cast(self, x, dtype):
        if x.dtype == dtype:
            return x
        if x.dtype[0] == "i" and dtype[0] != "i":
            return self.map("arith.uitofp" if x.dtype == "i1" else "arith.sitofp", x, dtype=dtype)
        if x.dtype[0] == "i":
            op = "extui" if x.dtype == "i1" else "extsi" if dtype == "i64" else "trunci"
        else:
            op = "extf" if WIDTH[dtype] > WIDTH[x.dtype] else "truncf"
        return self.map(f"arith.{op}", x, dtype=dtype)

    def iota(self, axis, dtype):
        if not self.is_dynamic(axis) and self.rng.random() < 0.2:
            return self.stored((axis,), np.arange(self.size(axis)), dtype)
        body = f"%n = linalg.index 0 : index %y = arith.index_cast %n : index to {dtype}"
        return self.generic([], self.empty((axis,), dtype), body)

    def length(self, axis, dtype):
        if not self.is_dynamic(axis):
            return self.constant(self.size(axis), dtype)
        body = f"%y = arith.index_cast {self.dim(axis)} : index to {dtype}"
        return self.generic([], self.empty((), dtype), body)

    def reduce(self, op, x, axis, start):
        out = self.filled([a for a in x.axes if a != axis], start, x.dtype)
        operands = ", ".join(self.rng.sample(["%x0", "%out"], 2))
        return self.generic([x], out, f"%y = {op} {operands} : {x.dtype}")

    def contract(self, x, y, axes):
        """The sum of products over the axes that the result lacks."""
        out = self.filled(axes, 0, x.dtype)
        if (
            len(axes) == 3
            and x.axes[:2] == out.axes[:2]
            and y.axes == (axes[0], x.axes[-1], axes[2])
        ):
            return self.named("linalg.batch_matmul", self.operands([x, y]), out)
        body = f"%p = arith.mulf %x0, %x1 : {x.dtype} %y = arith.addf %out, %p : {x.dtype}"
        return self.generic(self.rng.sample([x, y], 2), out, body)

    def fold(self, x, *axes):
        """Makes one axis of several."""
        rest = [a for a in x.axes if a not in axes]
        at = min(x.axes.index(a) for a in axes)
        x = self.arrange(x, [*rest[:at], *axes, *rest[at:]])
        result = (*rest[:at], "".join(axes), *rest[at:])
        groups = self.groups(len(result), at, len(axes))
        types = f"{self.type_of(x)} into {self.type(result, x.dtype)}"
        return Tensor(
            self.emit(f"tensor.collapse_shape {x.name} {groups} : {types}"), result, x.dtype
        )

    def unfold(self, x, *axes):
        at = x.axes.index("".join(axes))
        result = (*x.axes[:at], *axes, *x.axes[at + 1 :])
        groups, sizes = self.groups(len(x.axes), at, len(axes)), ", ".join(map(self.dim, result))
        types = f"{self.type_of(x)} into {self.type(result, x.dtype)}"
        name = self.emit(f"tensor.expand_shape {x.name} {groups} output_shape [{sizes}] : {types}")
        return Tensor(name, result, x.dtype)

    @staticmethod
    def groups(rank, at, count):
        return (
            [[n] for n in range(at)]
            + [list(range(at, at + count))]
            + [[n + count - 1] for n in range(at + 1, rank)]
        )

    def slice(self, x, axis, into, start):
        """The part of `axis` from `start` on that has the size of `into`."""
        result = tuple(into if a == axis else a for a in x.axes)
        offsets, ones = [start if a == axis else 0 for a in x.axes], [1] * len(result)
        sizes = ", ".join(map(self.dim, result))
        types = f"{self.type_of(x)} to {self.type(result, x.dtype)}"
        name = self.emit(f"tensor.extract_slice {x.name}{offsets} [{sizes}] {ones} : {types}")
        return Tensor(name, result, x.dtype)

    def concat(self, xs, at, into):
        result = (*xs[0].axes[:at], into, *xs[0].axes[at + 1 :])
        types = f"({', '.join(map(self.type_of, xs))}) -> {self.type(result, xs[0].dtype)}"
        name = self.emit(f"tensor.concat dim({at}) {', '.join(x.name for x in xs)} : {types}")
        return Tensor(name, result, xs[0].dtype)

    def gather(self, x, axis, into, op, divisor):
        """x[op(n, divisor)] for each n along a new axis."""
        axes = tuple(into if a == axis else a for a in x.axes)
        body = "".join(f"%{a} = linalg.index {n} : index " for n, a in enumerate(axes))
        body += f"%{axis}_ = {op} %{into}, {self.scalar(divisor, 'index')} : index "
        indices = ", ".join(f"%{a}_" if a == axis else f"%{a}" for a in x.axes)
        body += f"%y = tensor.extract {x.name}[{indices}] : {self.type_of(x)}"
        return self.generic([], self.empty(axes, x.dtype), body)

    def function(self, name, results):
        arguments = ", ".join(f"{x.name}: {self.type_of(x)}" for x in self.arguments)
        head = f"func.func private @{name}({arguments}) -> ({', '.join(map(self.type_of, results))}) {{"
        return [head, *self.lines, f"return {self.operands(results)}", "}"]
