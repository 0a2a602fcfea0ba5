"""Compiles a whole graph with the CPU runner, and calls it. lib/Runner/Loader is the other half."""

import array
import ctypes
import functools
import json
import os
import sys
import warnings
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _abi, _library, _torch_tensors
from ._parameters import Parameter

_RECEIVER = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_MAX_THREADS = 4096


class CompileError(ValueError):
    """The graph cannot be read or compiled, or the options are wrong."""


class GraphError(RuntimeError):
    """A running graph has stopped, as on an index that is out of range."""


@functools.cache
def _loader() -> ctypes.CDLL:
    _library.is_available("cpu")  # Loads the runtime, so that the runner gets the same copy.
    path = _library.library_path().with_name("libflashloader.so")
    if not path.exists():
        raise ImportError(
            f"this flashrt was built without the CPU runner: there is no {path}. Install MLIR 22 "
            "and oneDNN (on Debian, tools/scripts/build does), and then flashrt again"
        )
    try:
        ctypes.CDLL(str(path.with_name("libflashhost.so")))
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise ImportError(
            f"cannot load the CPU runner: {error}. It needs MLIR 22 and oneDNN; on Debian, "
            "install libmlir-22 and libdnnl2"
        ) from error
    pointer, text = ctypes.c_void_p, ctypes.c_char_p
    library.flashLoaderCompile.argtypes = [text, text, text, text, ctypes.c_bool, _RECEIVER]
    library.flashLoaderCompile.restype = pointer
    library.flashLoaderCall.argtypes = [pointer, ctypes.c_int32, pointer, pointer]
    library.flashLoaderCall.restype = text
    for free in library.flashLoaderFreeResult, library.flashLoaderFreeGraph:
        free.argtypes, free.restype = [pointer], None
    return library


class _Result:
    """Memory that the graph allocated. It goes back to the runner's pool with its last view."""

    __slots__ = ("__array_interface__", "_free", "_handle")

    def __init__(self, parameter: Parameter, handle: int, address: int, *shape: int) -> None:
        self._free, self._handle = _loader().flashLoaderFreeResult, handle
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"|V{parameter.dtype.itemsize}",
            "shape": shape,
            "data": (address, False),
        }

    def __del__(self) -> None:
        self._free(self._handle)


class Function:
    """A compiled graph. Several threads may call it at once."""

    def __init__(self, handle: int, signature: dict[str, Any], threads: int) -> None:
        self._handle, self._threads = handle, threads
        # At exit, another thread may still be in a call.
        weakref.finalize(self, _loader().flashLoaderFreeGraph, handle).atexit = False
        self.arguments, self.results = (
            tuple(
                Parameter.from_json(f"{role} {n}", x) for n, x in enumerate(signature[role + "s"])
            )
            for role in ("argument", "result")
        )
        self._result_bytes = 8 * sum(2 + len(result.shape) for result in self.results)

    def __reduce__(self) -> Any:
        raise TypeError("a compiled graph cannot be copied or pickled; load it again")

    def __repr__(self) -> str:
        taken, given = (", ".join(map(str, some)) for some in (self.arguments, self.results))
        return f"<flashrt.Function ({taken}) -> ({given})>"

    def __call__(self, *arguments: Any) -> Any:
        """Returns the graph's only result, or else a tuple of them."""
        if len(arguments) != len(self.arguments):
            raise TypeError(
                f"the graph takes {len(self.arguments)} argument(s), but {len(arguments)} were given"
            )
        words: list[int] = []
        owners = [p.borrow(x, words) for p, x in zip(self.arguments, arguments, strict=True)]
        uses_torch = "torch" in sys.modules and any(map(_torch_tensors.is_torch, arguments))
        if uses_torch and _torch_tensors.is_traced():
            raise _library.UnsupportedError("PyTorch cannot trace a call of a compiled graph")

        taken, given = array.array("q", words), array.array("q", bytes(self._result_bytes))
        failure = _loader().flashLoaderCall(
            self._handle, self._threads, taken.buffer_info()[0], given.buffer_info()[0]
        )
        del owners
        for parameter, argument in (
            zip(self.arguments, arguments, strict=True) if uses_torch else ()
        ):
            if parameter.in_place:
                _torch_tensors.note_write(argument)
        if failure:
            raise GraphError(failure.decode(errors="replace"))

        memories, start = [], 0
        for result in self.results:
            end = start + 2 + len(result.shape)
            memories.append(_Result(result, *given[start:end]))
            start = end
        results = [p.wrap(x, uses_torch) for p, x in zip(self.results, memories, strict=True)]
        return results[0] if len(results) == 1 else tuple(results)


def _spell(options: Mapping[str, object]) -> str:
    """Keywords as MLIR writes a pipeline's options."""

    def value_of(value: object) -> str:
        if isinstance(value, Mapping):
            return f"{{{_spell(value)}}}"
        if isinstance(value, list | tuple):
            return ",".join(map(value_of, value))
        return str(value).lower() if isinstance(value, bool) else str(value)

    given = {name: value for name, value in options.items() if value is not None}
    return " ".join(f"{name.replace('_', '-')}={value_of(value)}" for name, value in given.items())


def load(
    path: str | os.PathLike[str],
    *,
    entry: str | None = None,
    device: str = "cpu",
    threads: int | None = None,
    optimize: bool = True,
    options: str = "",
    **keywords: object,
) -> Function:
    """Compiles a graph, or the one in an export's folder, as `flash-run` does.

    `device` is where attention runs; all tensors are in the CPU's memory. `options` and any other
    keywords are those of `--flash-pipeline`: `padded_rows="zero"` is `options="padded-rows=zero"`.
    """
    _library.choose("device", device, _abi.DEVICES)
    if threads is not None and not (type(threads) is int and 1 <= threads <= _MAX_THREADS):
        raise ValueError(f"threads must be from 1 to {_MAX_THREADS}, but is {threads!r}")
    graph = Path(path, "graph.mlir") if Path(path).is_dir() else Path(path)
    graph.stat()  # Raises FileNotFoundError.
    _library.call("flashrt_device_available", _abi.DEVICES[device])

    answers: list[bytes] = []
    handle = _loader().flashLoaderCompile(
        os.fsencode(graph.absolute()),
        (entry or "").encode(),
        device.encode(),
        f"{options} {_spell(keywords)}".strip().encode(),
        optimize,
        _RECEIVER(answers.append),
    )
    answer = json.loads(answers[0])
    messages = answer["messages"].replace("<unknown>:0: ", "").strip()
    if not handle:
        raise CompileError(messages.removeprefix("error: "))
    function = Function(handle, answer, threads or 0)
    if messages:
        warnings.warn(messages, stacklevel=2)
    return function
