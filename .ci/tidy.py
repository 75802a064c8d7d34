#!/usr/bin/env python3
"""Runs clang-tidy, on all cores, over every C file that the build folder named compiles."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

# A kernel template is compiled once for each instruction set. Checking the portable variant covers its text,
# and saves parsing the intrinsics headers again and again.
OTHER_VARIANT = re.compile(r"/isa/.*_(avx\w+|portable\d\w*)\.c$")


def check(database: str, file: str) -> bool:
    config = Path(__file__).resolve().parents[1] / ".clang-tidy"
    command = ["clang-tidy", "--quiet", f"--config-file={config}", "-p", database, file]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    commands = json.loads((Path(sys.argv[1]) / "compile_commands.json").read_text())
    # One command a file: clang-tidy would otherwise check a file once for each target that uses it.
    by_file = {
        c["file"]: c for c in commands if c["file"].endswith(".c") and not OTHER_VARIANT.search(c["file"])
    }
    with TemporaryDirectory() as database, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        (Path(database) / "compile_commands.json").write_text(json.dumps(list(by_file.values())))
        passed = list(pool.map(lambda file: check(database, file), by_file))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
