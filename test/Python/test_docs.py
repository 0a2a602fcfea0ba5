"""Runs the examples of docs/python.md, and holds its table of options to the package."""

import re
import unittest
from pathlib import Path

import flashrt

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGE = (DOCS / "python.md").read_text()


def run_examples(section, page="python.md"):
    """Runs a section's examples as one program."""
    text = (DOCS / page).read_text().partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples, f"{section} has no examples"
    exec(compile("\n".join(examples), f"docs/{page}, {section}", "exec"), {})


class Docs(unittest.TestCase):
    def test_examples(self):
        run_examples("Arrays")
        run_examples("Scales", "quantised-cache.md")

    def test_every_option_is_described(self):
        missing = [name for name in flashrt.Options.__annotations__ if f"`{name}`" not in PAGE]
        self.assertEqual(missing, [])
