"""Runs scripts under flash-sim. CTest names the launcher in FLASH_SIM."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
FAULT = 70


def flash_sim(*arguments):
    command = [os.environ["FLASH_SIM"], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=HERE, timeout=300)


def simulate(options, *python_arguments):
    # Skipping site packages makes the many short runs start faster.
    return flash_sim(*options, "--", sys.executable, "-BS", *python_arguments)


def statistics(options, *python_arguments):
    """Return the JSON statistics of a run, which must succeed."""
    with tempfile.NamedTemporaryFile() as file:
        result = simulate([*options, "--stats-json", file.name], *python_arguments)
        if result.returncode != 0:
            raise AssertionError(result.stdout + result.stderr)
        return json.load(file)
