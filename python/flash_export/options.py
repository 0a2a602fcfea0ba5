"""The command line, and every check of it that needs no PyTorch."""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from . import folder
from .console import ExportError

PADDINGS = ("none", "left", "right")

Kind = Literal["transformers", "module", "onnx", "stablehlo"]

# The options that suit only some kinds of source. Other kinds reject them, never ignore them.
_KINDS_OF_OPTION: dict[str, tuple[Kind, ...]] = {
    "batch": ("transformers", "onnx", "stablehlo"),
    "length": ("transformers", "onnx", "stablehlo"),
    "lengths": ("transformers", "onnx"),
    "padding": ("transformers", "onnx"),
    "dynamic": ("transformers", "onnx"),
    "dtype": ("transformers", "module"),
    "through_onnx": ("transformers", "module"),
    "keep_sdpa": ("transformers", "module"),
    "input": ("onnx", "stablehlo"),
    "attention": ("transformers",),
    "cache": ("transformers",),
    "decoder_length": ("transformers",),
    "no_head": ("transformers",),
    "no_mask": ("transformers",),
    "random_weights": ("transformers",),
    "set": ("transformers",),
}


@dataclass
class Options:
    source: str
    kind: Kind
    output: Path | None
    batch: int
    length: int
    length_is_given: bool
    lengths: list[int] | None
    padding: list[str]
    dynamic: list[str]
    dtype: str | None
    input: list[Path] | None
    attention: str | None
    cache: int | None
    decoder_length: int | None
    no_head: bool
    no_mask: bool
    random_weights: bool
    set: list[tuple[str, Any]] | None
    through_onnx: bool
    keep_sdpa: bool
    no_locations: bool
    benchmark: int | None
    threads: int | None
    traceback: bool


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive integer")
    return int(text)


def _positives(text: str) -> list[int]:
    return [_positive(part) for part in text.split(",")]


def _some_of(*choices: str) -> Callable[[str], list[str]]:
    def parse_list(text: str) -> list[str]:
        for part in text.split(","):
            if part not in choices:
                raise argparse.ArgumentTypeError(f"'{part}' is not one of {', '.join(choices)}")
        return text.split(",")

    return parse_list


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not KEY=VALUE")
    try:
        return key, json.loads(value)
    except json.JSONDecodeError:
        return key, value


def _parser(version: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="flash-export",
        description="Writes a model as graph.mlir (linalg on tensors), with sample inputs "
        "(inN.npy) and the framework's own results (outN.npy).",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "source",
        help="a Hugging Face model name or folder, FILE.py:FACTORY, FILE.onnx, or StableHLO in FILE.mlir",
    )
    add("-o", "--output", type=Path, metavar="FOLDER", help="where to write the export")
    add("--dtype", choices=["f32", "f16", "bf16"], help="element type of weights and activations")
    add("--through-onnx", action="store_true", help="convert to ONNX first, and import that")
    add("--keep-sdpa", action="store_true", help="export SDPA whole, as tm_tensor.attention")
    add("--no-locations", action="store_true", help="leave source locations out of the graph")
    add(
        "--benchmark", type=_positive, metavar="N", help="time N calls of the framework; print JSON"
    )
    add("--threads", type=_positive, metavar="N", help="threads for the framework")
    add("--version", action="version", version=f"flash-export {version}")
    add("--traceback", action="store_true", help="show where an error was raised")

    add = parser.add_argument_group("inputs").add_argument
    add("--batch", type=_positive, metavar="N", help="sequences (default: 1, or 2 if dynamic)")
    add("--length", type=_positive, metavar="N", help="tokens per sequence (default: 128)")
    add("--lengths", type=_positives, metavar="N,N", help="real tokens of each padded sequence")
    add(
        "--padding",
        type=_some_of(*PADDINGS),
        metavar="SIDE,SIDE",
        help="none, left or right; each side after the first gives one more sample, in a subfolder",
    )
    add(
        "--dynamic",
        type=_some_of("batch", "length"),
        metavar="batch,length",
        help="sizes left open",
    )
    add("--input", type=Path, action="append", metavar="X.npy", help="a file's inputs, in order")

    add = parser.add_argument_group("Hugging Face models").add_argument
    add("--attention", choices=["eager", "sdpa"], help="default: the model's own choice")
    add("--cache", type=_positive, metavar="N", help="a decode step after N cached tokens")
    add("--decoder-length", type=_positive, metavar="N", help="decoder tokens (default: --length)")
    add("--no-head", action="store_true", help="return hidden states, not logits")
    add("--no-mask", action="store_true", help="take no attention mask")
    add(
        "--random-weights", action="store_true", help="load no weights; SOURCE may be a type: llama"
    )
    add(
        "--set",
        type=_setting,
        action="append",
        metavar="KEY=VALUE",
        help="change the configuration",
    )
    return parser


def _kind_of(source: str) -> Kind:
    file, _, factory = source.rpartition(":")
    kind: Kind
    if file.endswith(".py") and factory:
        kind = "module"
    elif source.endswith((".py", ".py:")):
        raise ExportError(f"{source}: name the function that makes the module, as FILE.py:FACTORY")
    elif source.endswith(".onnx"):
        kind, file = "onnx", source
    elif source.endswith((".mlir", ".mlirbc", ".stablehlo")):
        kind, file = "stablehlo", source
    elif Path(source).is_file():
        raise ExportError(f"{source}: a file must be FILE.py:FACTORY, FILE.onnx or FILE.mlir")
    else:
        return "transformers"
    if not Path(file).is_file():
        raise ExportError(f"{file}: no such file")
    return kind


def _settle_sizes(args: argparse.Namespace) -> None:
    args.dynamic = args.dynamic or []
    args.padding = args.padding or ["right" if args.lengths else "none"]
    cached = args.cache or 0
    if args.lengths:
        if args.batch not in (None, len(args.lengths)):
            raise ExportError(
                f"--lengths lists {len(args.lengths)} sequences, --batch {args.batch}"
            )
        args.batch = len(args.lengths)
    args.batch = args.batch or (2 if "batch" in args.dynamic else 1)
    args.length_is_given = args.length is not None
    args.length = args.length or (1 if cached else max(args.lengths or [128]))
    if args.lengths and max(args.lengths) > cached + args.length:
        longest, room = max(args.lengths), cached + args.length
        raise ExportError(f"--lengths has a sequence of {longest} tokens, in room for {room}")
    if args.lengths and args.padding == ["none"]:
        raise ExportError("--lengths pads the sequences, which --padding none forbids")
    if args.no_mask and args.padding != ["none"]:
        raise ExportError("padding needs a mask, which --no-mask removes")
    for axis, size in ("batch", args.batch), ("length", cached or args.length):
        if axis in args.dynamic and size == 1:
            raise ExportError(
                f"a dynamic {axis} needs a sample above 1, since tracing fixes a size of 1"
            )


def parse(arguments: Sequence[str], version: str = "") -> Options:
    args = _parser(version).parse_args(arguments)
    kind = _kind_of(args.source)
    for name, kinds in _KINDS_OF_OPTION.items():
        if getattr(args, name) and kind not in kinds:
            raise ExportError(f"--{name.replace('_', '-')} does not apply to {args.source}")
    for name in "batch", "length", "lengths", "padding":
        if args.input and getattr(args, name):
            raise ExportError(f"--{name} does not apply with --input, whose files set the sizes")
    if args.benchmark and kind == "stablehlo":
        raise ExportError(f"--benchmark does not apply to {args.source}")
    if args.keep_sdpa and args.through_onnx:
        raise ExportError("--keep-sdpa does not apply with --through-onnx")
    if not args.output and not args.benchmark:
        raise ExportError("nothing to do: give -o FOLDER, --benchmark N or both")
    if args.output and args.output.exists() and not args.output.is_dir():
        raise ExportError(f"{args.output}: exists and is not a folder")
    if args.output:
        folder.check(args.output)
    for path in args.input or []:
        if not path.is_file():
            raise ExportError(f"{path}: no such file")
    _settle_sizes(args)
    return Options(kind=kind, **vars(args))
