"""Prints Flash's passes, their options and the other commands' flags, one to a line."""

import re
import subprocess


def help_of(tool):
    return subprocess.check_output([tool, "--help"], text=True)


found = set()
for indent, name, rest in re.findall(
    r"^( +)(--flash-[\w-]+) .*\n((?:(?:\1 | +=).*\n)*)", help_of("flash-opt"), re.M
):
    options = re.findall(rf"^{indent} +--([\w-]+)", rest, re.M)
    found |= {f"flash-opt {name}", *(f"flash-opt {name} {option}" for option in options)}
for tool in ("flash-run", "flash-export", "flash-sim"):
    found |= {f"{tool} {flag}" for flag in re.findall(r"^  (--?\w[\w-]*)", help_of(tool), re.M)}
print(*sorted(found), sep="\n")
