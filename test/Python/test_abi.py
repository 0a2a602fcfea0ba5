"""Holds the package to flashrt.h, by having the C compiler compare them, and to the operands."""

import ctypes
import os
import subprocess
import typing
import unittest
from pathlib import Path

import numpy as np
from flashrt import Options, _abi, _operands, _options, _settings

INCLUDE = Path(__file__).resolve().parents[2] / "runtime/include"
STRUCTS = {
    _abi.View: "flashrt_view",
    _abi.Params: "flashrt_attention_params",
    _abi.GradientViews: "flashrt_attention_gradients",
    _abi.Capture: "flashrt_capture",
    _abi.Ptx: "flashrt_ptx",
    _abi.Functions: "flashrt_functions",
}
C_TYPES = {
    **STRUCTS,
    ctypes.c_int32: "int32_t",
    ctypes.c_int64: "int64_t",
    ctypes.c_uint64: "uint64_t",
    ctypes.c_float: "float",
    ctypes.c_int64 * 4: "int64_t[4]",
}
C_PARAMETERS = {
    ctypes.c_int32: "int32_t",
    _abi.Stream: "void *",
    ctypes.c_void_p: "const flashrt_atom *",
    ctypes.POINTER(ctypes.c_char_p): "const char **",
    ctypes.POINTER(ctypes.c_uint64): "uint64_t *",
    **{ctypes.POINTER(struct): f"const {name} *" for struct, name in STRUCTS.items()},
}


def complaints(claims):
    source = "#include <flashrt/flashrt.h>\n#include <flashrt/functions.h>\n#include <stddef.h>\n"
    source += "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = [os.environ.get("CC", "cc"), "-fsyntax-only", f"-I{INCLUDE}", "-xc", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    return result.stderr if result.returncode else None


def has_type(expression, kind):
    return f"__builtin_types_compatible_p(__typeof__({expression}), {kind})"


def layout(struct, name):
    yield f"sizeof({name}) == {ctypes.sizeof(struct)}"
    for field, kind in struct._fields_:
        yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
        member = f"(({name} *)0)->{field}"
        if kind is ctypes.c_void_p:
            yield f"__builtin_classify_type({member}) == __builtin_classify_type((void *)0)"
        else:
            yield has_type(member, C_TYPES[kind])


class Abi(unittest.TestCase):
    def test_structs(self):
        for struct, name in STRUCTS.items():
            self.assertIsNone(complaints(layout(struct, name)))
            # With no padding, there is nowhere for an unknown field to hide.
            filled = sum(ctypes.sizeof(kind) for _, kind in struct._fields_)
            self.assertEqual(filled, ctypes.sizeof(struct))

    def test_constants(self):
        groups = [
            ("", {**_abi.STATUSES, **_abi.DTYPES, "unbounded": _abi.UNBOUNDED}),
            ("DEVICE_", _abi.DEVICES),
            ("ALIGN_", _abi.ALIGNMENTS),
            ("EMPTY_ROWS_", _abi.EMPTY_ROWS),
        ]
        claims = [
            f"FLASHRT_{prefix}{name.upper()} == {value}"
            for prefix, group in groups
            for name, value in group.items()
        ]
        self.assertIsNone(complaints(claims))

    def test_functions(self):
        claims = [
            has_type(name, f"int32_t({', '.join(C_PARAMETERS[kind] for kind in parameters)})")
            for name, parameters in _abi.FUNCTIONS.items()
        ]
        self.assertIsNone(complaints(claims))

    def test_a_misspelt_field_is_an_error(self):
        with self.assertRaises(AttributeError):
            _abi.Params().casual = 1

    def test_swapped_fields_are_noticed(self):
        class Swapped(ctypes.Structure):
            _fields_ = [_abi.View._fields_[index] for index in (0, 2, 1, 3)]

        self.assertIn("offsetof(flashrt_view, dtype)", complaints(layout(Swapped, "flashrt_view")))


class Operands(unittest.TestCase):
    def test_every_view_has_a_row(self):
        for struct in (_abi.Params, _abi.GradientViews):
            views = {name for name, kind in struct._fields_ if kind is _abi.View}
            rows = _operands.OPERANDS.values()
            mine = {row.name for row in rows if row.in_gradients == (struct is _abi.GradientViews)}
            self.assertEqual(mine, views)

    def test_options_are_the_operands_and_the_settings(self):
        """If this fails after a change to operands.def, give the operand its line in `Options`."""
        options = dict.fromkeys(Options.__annotations__, 1) | {"window": (1, 1)}
        reachable = {*_options.arguments(options), *_options.arguments({"scale": np.ones(())})}
        known = {*_operands.OPTIONAL_INPUTS, *_operands.PROBES, *_settings.SETTINGS}
        self.assertEqual(reachable - {"stream", "allocate"}, known)

    def test_options_list_every_enumerator(self):
        for name, enumeration in [
            ("alignment", _abi.ALIGNMENTS),
            ("empty_rows", _abi.EMPTY_ROWS),
            ("device", _abi.DEVICES),
        ]:
            literal, _ = typing.get_args(Options.__annotations__[name])
            self.assertEqual(set(typing.get_args(literal)), set(enumeration))
