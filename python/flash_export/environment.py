"""The Python environment that holds PyTorch and torch-mlir, installed on first use."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .console import ExportError, say

REQUIREMENTS = Path(__file__).resolve().parents[2] / "tools/flash-export/requirements.txt"


def _install(folder: Path) -> None:
    say(f"installing PyTorch, torch-mlir and transformers into {folder} (once; up to 6 GB)")
    venv = [sys.executable, "-m", "venv", "--clear", str(folder)]
    if subprocess.run(venv, stdout=sys.stderr, check=False).returncode:
        shutil.rmtree(folder, ignore_errors=True)
        raise ExportError(f"cannot create {folder}; on Debian, install python3-venv")
    # Little of PyTorch is ever imported, so compiling all of it ahead would be wasted.
    pip = [str(folder / "bin/python"), "-m", "pip", "install", "--no-compile", "--no-cache-dir"]
    if subprocess.run([*pip, "-r", str(REQUIREMENTS)], stdout=sys.stderr, check=False).returncode:
        shutil.rmtree(folder)
        raise ExportError(f"pip could not install {REQUIREMENTS}; its reasons are above")


def _interpreter() -> Path:
    if chosen := os.environ.get("FLASH_EXPORT_PYTHON"):
        if not (found := shutil.which(chosen)):
            raise ExportError(f"FLASH_EXPORT_PYTHON names {chosen}, which is not a program")
        return Path(found).absolute()

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "flash"
    folder = cache / f"export-{hashlib.sha256(REQUIREMENTS.read_bytes()).hexdigest()[:12]}"
    python, complete = folder / "bin/python", folder / "complete"
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "export.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete.exists() and python.exists()):
            _install(folder)
            complete.touch()
    return python


def enter() -> None:
    """Returns once this program runs in the environment, restarting it there if need be."""
    if os.environ.pop("FLASH_EXPORT_ENTERED", None):
        return
    python = _interpreter()
    os.execve(python, [str(python), *sys.argv], {**os.environ, "FLASH_EXPORT_ENTERED": "1"})
