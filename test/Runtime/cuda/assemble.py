"""Runs ptxas over spliced kernels, as a driver would: assemble.py PTXAS FILE...

`flash-sim --save-ptx` wrote each file, into a folder that is named after its architecture.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

sys.dont_write_bytecode = True
import sass  # noqa: E402


def assemble(ptxas, source, arch):
    image = source.with_suffix(".cubin")
    command = [ptxas, "-v", f"-arch={arch}", source, "-o", image]
    log = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    if log.returncode != 0 or re.search(r"(?i)warning|C75\d\d|serialized|ignored", log.stderr):
        sys.exit(log.stderr)
    registers = int(re.search(r"Used (\d+) registers", log.stderr)[1])
    print(arch, source.stem, registers, "registers,", re.search(r"\d+ bytes spill", log.stderr)[0])
    if not source.stem.startswith("hopper"):
        return
    if registers != (128 if source.stem == "hopper_64" else 168):
        sys.exit("the library would refuse to start it")
    if shutil.which("cuobjdump") and shutil.which("nvdisasm"):
        [code] = sass.disassemble(image, arch).values()
        if touches := sass.touches_in_flight(code):
            sys.exit(f"a product is in flight at {[code[at] for at in touches]}")


for source in map(Path, sys.argv[2:]):
    assemble(sys.argv[1], source, source.parent.name)
