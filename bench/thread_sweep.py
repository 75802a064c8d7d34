"""Times the cpu back end beside PyTorch at 1 to 16 threads, as cores allow, with 2 images a thread.

Without PyTorch it times convoy alone, and its status is 77. CONVOY_TORCH_ENV names PyTorch's environment;
the default is this Python's.
"""

import argparse
import os
import subprocess
import sys

from peer import BENCH, TCMALLOC, TORCH_PYTHON, measure, run_convoy


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--image-size", default=224)
    options = parser.parse_args()
    has_torch = (
        TORCH_PYTHON.exists()
        and not subprocess.run([TORCH_PYTHON, "-c", "import torch"], capture_output=True).returncode
    )
    preload = {"LD_PRELOAD": str(TCMALLOC)} if TCMALLOC.exists() else {}
    cells = []
    for threads in (count for count in (1, 2, 4, 8, 16) if count <= len(os.sched_getaffinity(0))):
        flags = ["--model", options.model, "--image-size", options.image_size, "--batch", 2 * threads]
        flags += ["--threads", threads, "--warmup", 1, "--steps", 3]
        cells.append(f"{threads}: {run_convoy([*flags, '--lr', 0.01]).images_per_second:.1f}")
        if has_torch:
            theirs = measure([TORCH_PYTHON, BENCH / "torch_bench.py", *flags], preload)
            cells[-1] += f" ({theirs.images_per_second:.1f})"
        print(cells[-1], flush=True)
    peer = (
        "no PyTorch was found"
        if not has_torch
        else "PyTorch's in brackets" + ("" if preload else ", without tcmalloc")
    )
    print(f"{options.model}, fp32, images per second by threads (measured; {peer}): {', '.join(cells)}")
    return 0 if has_torch else 77


if __name__ == "__main__":
    sys.exit(main())
