"""Counts the machine instructions that each tuned bf16 pass spends on an element, in its main loop.

cuobjdump -sass -arch sm_90 build/src/backend/cuda/map.cu.o | c++filt | python3 bench/instructions.py

A pass that takes any activation is charged with the code of all of them.
"""

import re
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"
ROLES = re.findall(r"^    ROLE_(\w+),$", (SOURCE / "ir/node.h").read_text(), re.M)
BF16 = re.findall(r"DTYPE_\w+", (SOURCE / "base/dtype.h").read_text()).index("DTYPE_BF16")


def main_loop(code: str) -> list[str]:
    """The span of the backward branch that holds the most 16-byte loads."""
    lines = [(int(at, 16), text) for at, text in re.findall(r"/\*([0-9a-f]{4})\*/\s+(.*?);", code)]
    loops = [
        [text for at, text in lines if int(branch[1], 16) <= at <= end]
        for end, last in lines
        if (branch := re.search(r"BRA.* 0x(\w+)", last))
    ]
    return max(loops, key=lambda loop: sum("LDG.E.128" in text for text in loop))


def main() -> None:
    for function in sys.stdin.read().split("Function : ")[1:]:
        if found := re.match(rf"void pass_kernel<(\w+), Tuned<{BF16}, (\d+)", function):
            roles = [role for bit, role in enumerate(ROLES) if int(found[2]) >> bit & 1]
            loop = main_loop(function)
            maps = {"X", "X_OTHER", "ADDEND", "SCALE", "GATE", "BN_INPUT"} & set(roles)
            streams = len(maps) - ({"GATE_COEF", "BN_INPUT"} <= set(roles))  # those two maps are one
            elements = 8 * sum("LDG.E.128" in text for text in loop) / streams
            print(f"{len(loop) / elements:5.1f}  {found[1]}: {' '.join(roles).lower()}")


if __name__ == "__main__":
    main()
