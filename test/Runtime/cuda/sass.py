"""Reads machine code: the steady path round a kernel's main loop, and the registers of wgmma."""

import re
import subprocess
from typing import NamedTuple

KINDS = {
    "HMMA": "products",
    "HGMMA": "products",
    "LDGSTS": "copies",
    "LDL": "spills",
    "STL": "spills",
}


class Instruction(NamedTuple):
    guarded: bool
    name: str
    operands: str

    @property
    def opcode(self):
        return self.name.partition(".")[0]


def parse(listing):
    found = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(@\S+ )?([\w.]+) ?(.*?) ?;", listing)
    return [Instruction(bool(guard), name, operands) for guard, name, operands in found]


def disassemble(image, arch):
    """The code of each kernel, by name."""
    command = ["cuobjdump", "-sass", "-arch", arch, image]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    _, *parts = re.split(r"Function : (\w+)", listing)
    return dict(zip(parts[::2], map(parse, parts[1::2]), strict=True))


def successors(code, at):
    instruction = code[at]
    onward = [at + 1] if at + 1 < len(code) else []
    # ptxas spells a guarded jump out of a long loop as a call.
    if instruction.opcode == "BRA" or (instruction.opcode == "CALL" and instruction.guarded):
        target = int(instruction.operands.split()[-1], 16) // 16
        return [target, *onward] if instruction.guarded or "," in instruction.operands else [target]
    return [] if instruction.opcode in ("EXIT", "RET") and not instruction.guarded else onward


def steady_path(code, head, tail):
    """The way forward with the most products, then the most copies, then the fewest instructions.

    Features are branches, so that is the way of a full tile of plain attention.
    """
    best = {head: ((0, 0, 0), None)}
    for at in range(head, tail):
        if at in best:
            (products, copies, length), kind = best[at][0], KINDS.get(code[at].opcode)
            score = (products + (kind == "products"), copies + (kind == "copies"), length - 1)
            for to in successors(code, at):
                if to > at and (to not in best or score > best[to][0]):
                    best[to] = (score, at)
    path = [tail] if tail in best else []
    while path and path[-1] != head:
        path.append(best[path[-1]][1])
    return path


def main_loop(code):
    """Counts along the steady path of the shortest loop that holds a product."""
    products = [at for at, one in enumerate(code) if KINDS.get(one.opcode) == "products"]
    loops = [(to, at) for at in range(len(code)) for to in successors(code, at) if to < at]
    for head, tail in sorted(loops, key=lambda loop: loop[1] - loop[0]):
        if any(head <= at <= tail for at in products):
            kinds = [KINDS.get(code[at].opcode) for at in steady_path(code, head, tail)]
            if "products" in kinds:
                counts = {kind: kinds.count(kind) for kind in KINDS.values()}
                return counts | {"instructions": len(kinds)}
    raise ValueError("no loop holds a product")


def registers_of(instruction):
    """Every register that an instruction names, with those that follow it in a wide operand."""
    operands = instruction.operands.split(",")
    if instruction.opcode == "HGMMA":  # The sums, then perhaps four registers of A.
        widths = [int(re.search(r"64x(\d+)x", instruction.name)[1]) // 2, 4]
        operands = operands[:2]
    else:
        data = 4 if ".128" in instruction.name else 2 if ".64" in instruction.name else 1
        widths = [1 if "[" in operand else data for operand in operands]
        if ".WIDE" in instruction.name:
            widths[0] = widths[-1] = 2
        if instruction.opcode == "CS2R":
            widths[0] = 2
    return frozenset(
        int(first) + index
        for operand, width in zip(operands, widths, strict=True)
        for first, pair in re.findall(r"\bR(\d+)(\.64)?", operand)
        for index in range(2 if pair else width)
    )


def touches_in_flight(code):
    """The places where, on some path, a register of a wgmma is used before the wait for it."""
    touches, seen = set(), set()
    pending = [(0, (), frozenset())]  # With the committed groups, oldest first, and the open one.
    while pending:
        if (state := pending.pop()) in seen:
            continue
        seen.add(state)
        at, groups, open_group = state
        instruction = code[at]
        if instruction.opcode == "HGMMA":
            open_group |= registers_of(instruction)
            if "gsb0" in instruction.operands:
                groups, open_group = (*groups, open_group)[-8:], frozenset()
        elif instruction.name.startswith("WARPGROUP.DEPBAR"):
            staying = int(instruction.operands.split()[-1], 16)
            groups = groups[-staying:] if staying else ()
        elif (groups or open_group) and registers_of(instruction) & open_group.union(*groups):
            touches.add(at)
        pending += [(to, groups, open_group) for to in successors(code, at)]
    return sorted(touches)
