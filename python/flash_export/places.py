"""Where in a model something is, as its author would say: the submodule, the file and the line."""

import re
import traceback
from pathlib import Path

import torch
from torch_mlir import ir


def _shorten(path: str) -> str:
    _, installed, within = path.rpartition("site-packages/")
    return within if installed else Path(path).name


def locate(node: torch.fx.Node) -> tuple[str, str, int]:
    """What is not known is empty."""
    frames = re.findall(r'File "([^"]+)", line (\d+),', node.meta.get("stack_trace") or "")
    path, line = frames[-1] if frames else ("", "0")
    submodules = [name for name, _ in node.meta.get("nn_module_stack", {}).values() if name]
    return submodules[-1] if submodules else "", _shorten(path), int(line)


def _phrase(submodule: str, file: str, line: int | str) -> str:
    parts = [f"in {submodule}"] * bool(submodule) + [f"at {file}:{line}"] * bool(file)
    return " ".join(parts) or "at an unknown place"


def describe(place: torch.fx.Node | ir.Location) -> str:
    """For instance `in layers.0.attention at model.py:12`."""
    if isinstance(place, torch.fx.Node):
        return _phrase(*locate(place))
    name = re.search(r'"([^"]*)"(?!:\d)[()]', str(place))
    file = re.search(r'"([^"]*)":(\d+)', str(place))
    return _phrase(name[1] if name else "", *(file.groups() if file else ("", "")))


def describe_raiser(error: BaseException, root: torch.nn.Module) -> str | None:
    """The innermost line of the model's own code that `error` passed through, if it did."""
    names = {id(module): name for name, module in root.named_modules()}
    submodule, found = None, None
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        submodule = names.get(id(frame.f_locals.get("self")), submodule)
        if submodule is not None and not file.startswith((*torch.__path__, "<")):
            found = _phrase(submodule, _shorten(file), line)
    return found
