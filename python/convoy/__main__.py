"""The `convoy` command of a pip installation, which hands over to the real program."""

import os
import sys

from convoy._native import find_built


def main() -> None:
    program = find_built("bin/convoy")
    if program is None:
        sys.exit("convoy: this Python package holds no program; run make, or pip install without -e")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
