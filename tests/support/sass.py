"""Reads nvdisasm's listings: a kernel's instructions, its main loop, and what they move and compute."""

import math
import re
from collections import Counter

_LINE = re.compile(r"^(?:(\.L_x_\d+):|\s+/\*\w+\*/\s+(?:@(!?\w+) )?([\w.]+)(.*);)", re.MULTILINE)
_CLASSES = {
    "mma": r"[HI]MMA",
    "move": r"U?MOV|IMAD\.MOV",
    "float": r"[FDH](ADD|MUL|FMA|MNMX|SET|SEL|CHK)|F2F|I2F|F2I|FRND",
    "special": r"MUFU",
    "global": r"LDG(?!DEPBAR)|STG",
    "shared": r"LDS|STS|SHFL",
    "control": r"BRA|BAR|BSSY|BSYNC|CALL|RET|EXIT|DEPBAR|LDGDEPBAR|WARPSYNC|NOP",
    "integer": r"",
}
CLASSES = tuple(_CLASSES)


class Code:
    """A run of opcodes, with each loop in it as a range of their positions."""

    def __init__(self, opcodes, loops=()):
        self.opcodes, self.loops = opcodes, loops

    def __len__(self):
        return len(self.opcodes)

    def mix(self):
        return Counter(next(name for name, start in _CLASSES.items() if re.match(start, op)) for op in self.opcodes)

    def main_loop(self):
        """The shortest of the loops with the most products, or all the code if no loop has any."""
        loops = [Code(self.opcodes[loop.start : loop.stop]) for loop in self.loops]
        return max((loop for loop in loops if loop.flops()), key=lambda loop: (loop.flops(), -len(loop)), default=self)

    def flops(self):
        """Of the multiply-adds of one thread."""
        return sum(map(_flops, self.opcodes))

    def bytes_moved(self, *starts):
        """By one thread's instructions that start so."""
        return sum(_bytes(op) for op in self.opcodes if op.partition(".")[0] in starts)


def _flops(opcode):
    if shape := re.match(r"[HI]MMA\.(16|8)(8)(\d+)", opcode):
        return 2 * math.prod(map(int, shape.groups())) // 32
    return 2 * opcode.startswith(("FFMA", "DFMA"))


def _bytes(opcode):
    if opcode.startswith("LDSM"):
        return 4 * int(opcode[-1]) if opcode[-2] == "." else 4
    bits = re.search(r"\.[US]?(8|16|64|128)\b", opcode)
    return int(bits[1]) // 8 if bits else 4


def kernels_in(listing):
    """By name. Subroutines for rare cases, which follow a kernel's last exit, are left out."""
    kernels = {}
    for name, text in re.findall(r"^\.text\.(\w+):(.*?)(?=^\s*\.section|\Z)", listing, re.MULTILINE | re.DOTALL):
        opcodes, labels, loops = [], {}, []
        for label, predicate, opcode, operands in _LINE.findall(text):
            if label:
                labels[label] = len(opcodes)
            elif predicate != "!PT":
                opcodes.append(opcode)
                target = re.search(r"\.L_x_\d+", operands)
                if opcode.startswith("BRA") and target and target[0] in labels:
                    loops.append(range(labels[target[0]], len(opcodes)))
        end = len(opcodes) - opcodes[::-1].index("EXIT")
        kernels[name] = Code(opcodes[:end], [loop for loop in loops if loop.stop <= end])
    return kernels
