"""The folder that an export is written to, which may hold the user's own files too.

Each export lists its files with their SHA-256 in a record. The next one replaces or removes only
regular files that still match that record, and refuses to go on if anything else is in its way.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .console import ExportError

GRAPH = Path("graph.mlir")
WEIGHTS = Path("weights.safetensors")

# In the format of sha256sum.
_RECORD = Path(".flash-export.sha256")
_ENTRY = re.compile(
    r"([0-9a-f]{64})  (graph\.mlir|weights\.safetensors|(?:[a-z]+/)?(?:in|out)\d+\.npy)"
)


def _digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_plain_file(folder: Path, name: Path) -> bool:
    """Whether `name` is a regular file, with no link on the way from `folder`."""
    return (folder / name).is_file() and (folder / name).resolve() == folder.resolve() / name


def _own_files(folder: Path) -> list[Path]:
    """What an earlier export wrote and nobody has changed since; its record comes last."""
    if not _is_plain_file(folder, _RECORD):
        return []
    own = {}
    for line in (folder / _RECORD).read_text(errors="replace").splitlines():
        if not (entry := _ENTRY.fullmatch(line)):
            return []
        name = Path(entry[2])
        own[name] = _is_plain_file(folder, name) and _digest(folder / name) == entry[1]
    return [*filter(own.get, own), _RECORD]


def _require_room(folder: Path, names: Iterable[Path], own: list[Path]) -> None:
    in_the_way = set()
    for name in names:
        path, place = folder / name, folder / name.parent
        if place != folder and (place.is_symlink() or (place.exists() and not place.is_dir())):
            in_the_way.add(str(place))
        elif os.path.lexists(path) and name not in own:
            in_the_way.add(str(path))
    if in_the_way:
        raise ExportError(
            "these are in the way, and flash-export has no record of writing them as they are; "
            "move or delete them, or choose another folder:\n  " + "\n  ".join(sorted(in_the_way))
        )


def check(folder: Path) -> None:
    """Refuses, before any slow work, a folder that no export could be written to."""
    _require_room(folder, [_RECORD, GRAPH], _own_files(folder))


def _make_folder(path: Path, undo: ExitStack) -> None:
    if not path.is_dir():
        _make_folder(path.parent, undo)
        path.mkdir()
        undo.callback(path.rmdir)


def _move(names: list[Path], source: Path, target: Path, undo: ExitStack) -> None:
    for name in names:
        _make_folder((target / name).parent, undo)
        (source / name).rename(target / name)
        undo.callback((target / name).rename, source / name)


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields an empty folder, whose files then take the place of the export in `folder`.

    Files only move, and a failure moves them back. The old record leaves last and the new one
    comes first, so even an export that is killed leaves no file that the next would not know.
    """
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.is_dir())
    with tempfile.TemporaryDirectory(prefix=".flash-export-", dir=nearest) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        yield new

        names = sorted(path.relative_to(new) for path in new.rglob("*") if path.is_file())
        (new / _RECORD).write_text("".join(f"{_digest(new / name)}  {name}\n" for name in names))
        own = _own_files(folder)
        _require_room(folder, [_RECORD, *names], own)
        with ExitStack() as undo:
            _move(own, folder, old, undo)
            _move([_RECORD, *names], new, folder, undo)
            undo.pop_all()
    for place in {folder / name.parent for name in own} - {folder}:
        with suppress(OSError):  # It is not empty.
            place.rmdir()
