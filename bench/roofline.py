"""Prints how near each kind of layer comes to its own roofline. It takes the flags of `convoy bench`.

A node's bound is the longer of two times: its FLOPs at the measured arithmetic peak, and its operands' bytes
at the measured rate of a large copy.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict

from peer import PROGRAM


def kind_of(description: str) -> str:
    found = re.match(r"(conv\w*) (\d+x\d+)/(\d+) (g\d+ )?\d+x(\d+)", description)
    if not found:
        return "all but convolutions"
    op, window, stride, groups, side = found.groups()
    if window != "1x1" or groups:
        return f"{window}{' grouped' if groups else ''}, stride {stride}"
    return f"1x1, {int(side) // (1 if op == 'conv_data_grad' else int(stride)):3} px"


def main() -> None:
    command = [str(PROGRAM), "bench", "--profile", "--json", "--quiet", *sys.argv[1:]]
    result = json.loads(subprocess.check_output(command))
    profile = result["profile"]
    peak, bandwidth = profile["peak_gflops_per_second"], profile["peak_bytes_per_second"]
    kinds: dict[str, list[tuple[float, float, float]]] = defaultdict(list)
    for node in profile["nodes"]:
        times = node["seconds"], node["flops"] / peak / 1e9, node["traffic_bytes"] / bandwidth
        kinds[kind_of(node["description"])].append(times)
    total = sum(node["seconds"] for node in profile["nodes"])
    rate = result["images_per_second"]
    print(f"{rate:.3g} images/s; peaks of {peak:.0f} GFLOP/s and {bandwidth / 1e9:.0f} GB/s")
    print("| Layers | Time | Of its roofline | Mostly bound by |\n|---|---|---|---|")
    for kind, nodes in sorted(kinds.items()):
        seconds, arithmetic, memory = map(sum, zip(*nodes))
        bound = sum(max(node[1:]) for node in nodes)
        limit = "arithmetic" if arithmetic > memory else "memory"
        print(f"| {' '.join(kind.split())} | {seconds / total:.0%} | {bound / seconds:.0%} | {limit} |")


if __name__ == "__main__":
    main()
