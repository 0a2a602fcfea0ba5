"""A model's weights, which go from the framework's memory to a safetensors file.

In the graph each is a `dense_resource` that views that memory. Only a small model's are printed.
"""

import hashlib
import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch_mlir import ir

from .lowering import operations

# A graph with fewer bytes of weights than this keeps them, and is one file.
_SMALL = 1 << 20

# A literal of fewer elements than this is no weight.
_LITERAL_ELEMENTS = 1024

_DTYPES = {"i1": "BOOL", "f16": "F16", "bf16": "BF16", "f32": "F32", "f64": "F64"}
_DTYPES |= {"f8E4M3FN": "F8_E4M3"}
for _bits in 8, 16, 32, 64:
    _DTYPES |= {f"i{_bits}": f"I{_bits}", f"si{_bits}": f"I{_bits}", f"ui{_bits}": f"U{_bits}"}


class _Stored(NamedTuple):
    dtype: str
    shape: list[int]
    data: NDArray[np.uint8]


def _size_of(kind: ir.RankedTensorType) -> int:
    return int(kind.element_type.width) // 8


def _resource_of(value: ir.Attribute) -> str | None:
    """The bindings tell neither that an attribute is a resource, nor its name."""
    text = "" if isinstance(value, ir.DenseElementsAttr) else str(value)
    return found[1] if (found := re.match(r"dense_resource<(.*?)>", text)) else None


def _is_literal_weight(value: ir.Attribute) -> bool:
    """StableHLO has its weights as literals. Booleans are bits there, and stay."""
    return (
        isinstance(value, ir.DenseElementsAttr)
        and not value.is_splat
        and _DTYPES.get(str(value.type.element_type), "BOOL") != "BOOL"
        and len(value) >= _LITERAL_ELEMENTS
    )


class Weights:
    def __init__(self) -> None:
        self._known: dict[str, _Stored] = {}
        self._apart: dict[str, _Stored] = {}

    def add(self, name: str, data: NDArray[Any], kind: ir.RankedTensorType) -> ir.Attribute:
        """A resource that views `data`, which is contiguous."""
        # MLIR tells equal names apart by `_1`, `_2`..., so none of ours may end like that.
        name = re.sub(r"[^\w.]", ".", name, flags=re.ASCII).strip(".")
        stem = name = re.sub(r"^(?![A-Za-z])", "w.", re.sub(r"_(\d+)$", r".\1", name))
        while name in self._known:
            name = f"{stem}.{len(self._known)}" if name == stem else f"{name}.0"
        data = data.reshape(-1).view(np.uint8)
        self._known[name] = _Stored(_DTYPES.get(str(kind.element_type), ""), kind.shape, data)
        size = data.size // max(math.prod(kind.shape), 1)
        return ir.DenseResourceElementsAttr.get_from_buffer(
            data, name, kind, alignment=size, context=kind.context
        )

    def set_apart(self, module: ir.Module) -> bool:
        """Decides whether the weights that `module` uses go to a file, and if so notes which."""
        constants = [op for op in operations(module) if op.name == "arith.constant"]
        literals = [op for op in constants if _is_literal_weight(op.attributes["value"])]
        used = {name for op in constants if (name := _resource_of(op.attributes["value"]))}
        # The resources that a source file brought cannot be read from Python.
        if not all(name in self._known and self._known[name].dtype for name in used):
            return False
        size = sum(self._known[name].data.size for name in used)
        size += sum(len(op.attributes["value"]) * _size_of(op.result.type) for op in literals)
        if size < _SMALL:
            return False

        earlier = set(self._known)
        for op in literals:
            digits = str(op.attributes["value"]).split('"', 2)[1].removeprefix("0x")
            data = np.frombuffer(bytes.fromhex(digits), np.uint8)
            op.attributes["value"] = self.add("constant", data, op.result.type)
        self._apart = {n: x for n, x in self._known.items() if n in used or n not in earlier}
        return True

    def write(self, path: Path) -> str:
        """Writes those that were set apart. Returns their digest, which the header also holds."""
        # The format allows no gaps, so tensors whose sizes keep the next one aligned come first.
        order = sorted(self._apart.items(), key=lambda item: -math.gcd(item[1].data.size, 64))
        header: dict[str, Any] = {}
        digest, end = hashlib.sha256(), 0
        for name, (dtype, shape, data) in order:
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + data.size]}
            digest.update(data.data)
            end += data.size
        digest.update(json.dumps(header).encode())
        header["__metadata__"] = {"digest": digest.hexdigest()}

        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-(8 + len(text)) % 64)
        # Long writes let Linux keep the file in huge pages, from which it is then mapped.
        with open(path, "wb", buffering=64 << 20) as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.writelines(stored.data.data for _, stored in order)
        return digest.hexdigest()


def name_file(module: ir.Module, path: Path, digest: str) -> None:
    """Says where the weights are, as flash/Support/WeightsFile.h reads it."""
    with module.context:
        fields = {"file": ir.StringAttr.get(bytes(path)), "digest": ir.StringAttr.get(digest)}
        module.operation.attributes["flash.weights"] = ir.DictAttr.get(fields)
