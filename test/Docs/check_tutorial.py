#!/usr/bin/env python3
"""Runs the commands of docs/tutorial.md, and holds what they print to what the page shows.

They need PyTorch, so CI runs this and ctest does not. On the page, `...` stands for any text.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
page = (ROOT / "docs/tutorial.md").read_text()
os.environ["PATH"] = f"{ROOT}/build/bin:{os.environ['PATH']}"

(model,) = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
assert model in (ROOT / "examples/tutorial/model.py").read_text(), "the model is misquoted"

sessions = "".join(re.findall(r"^```console\n(.*?)^```", page, re.M | re.S))
steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", sessions, re.M)
assert steps
with tempfile.TemporaryDirectory() as scratch:
    Path(scratch, "build").mkdir()
    Path(scratch, "examples").symlink_to(ROOT / "examples")
    for command, shown in steps:
        print(f"$ {command}", flush=True)
        shell = ["bash", "-o", "pipefail", "-c", f"exec 2>&1; {command}"]
        done = subprocess.run(shell, cwd=scratch, stdout=subprocess.PIPE, text=True, check=False)
        assert done.returncode == 0, done.stdout
        printed = iter(done.stdout.splitlines())
        for line in filter(None, shown.splitlines()):
            pattern = ".*".join(map(re.escape, line.strip().split("...")))
            assert any(re.fullmatch(pattern, got.strip()) for got in printed), (line, done.stdout)
