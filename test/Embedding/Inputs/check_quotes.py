"""Checks that each block of code on a page is in the file that the comment above it names."""

import re
import sys
from pathlib import Path


def unindented(text):
    return "\n" + "".join(f"{line.strip()}\n" for line in text.splitlines())


page, examples = map(Path, sys.argv[1:])
quotes = re.findall(r"^<!-- (\S+) -->\n```\w+\n(.*?)^```", page.read_text(), re.M | re.S)
for name, quote in quotes:
    if unindented(quote) not in unindented((examples / name).read_text()):
        sys.exit(f"{page} misquotes {name}:\n{quote}")
quoted = {name.split("/")[0] for name, _ in quotes}
if missed := {folder.name for folder in examples.iterdir() if folder.is_dir()} - quoted:
    sys.exit(f"{page} quotes nothing from {', '.join(missed)}")
