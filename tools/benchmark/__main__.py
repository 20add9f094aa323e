"""Times Doppio and its peers on the same nets, after checking Doppio's results.

A workload is NET:infer|train:BATCH, where NET is tiny_yolo, lenet or a deploy prototxt. With --cpu
it may also be a folder that holds one model and its weights. docs/performance.md and
docs/cpu-performance.md describe the method. Needs NumPy, and the peers' own Python packages.
"""

from __future__ import annotations

import argparse
import os

from . import cpu, gpu
from .nets import ROOT


def main() -> None:
    parser = argparse.ArgumentParser(
        "tools/bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--peer", help="the script that times PyTorch; without it, it is left out")
    parser.add_argument("--doppio", default=str(ROOT / "build/doppio"))
    on_gpu = parser.add_argument_group("on a GPU")
    on_gpu.add_argument("--gpu", type=int, default=0)
    on_gpu.add_argument("--variants", default="compile,autotune", help="the peer's, to try")
    on_gpu.add_argument(
        "--autotune",
        default="",
        metavar="TEXT",
        help="try that slow variant only on workloads with TEXT",
    )
    on_gpu.add_argument("--fp32", action="store_true", help="instead of 16-bit operands")
    on_cpu = parser.add_argument_group("on the CPU")
    on_cpu.add_argument("--cpu", action="store_true")
    on_cpu.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    on_cpu.add_argument("--rounds", type=int, default=3, help="each contender's turns")
    on_cpu.add_argument("--precision", choices=["fp32", "bf16"], default="fp32", help="for infer")
    in_fp32 = [name for name in cpu.RUNTIMES if not name.endswith("bf16")]
    on_cpu.add_argument(
        "--runtimes", nargs="*", choices=cpu.RUNTIMES, default=in_fp32, help="for infer"
    )
    options = parser.parse_args()
    (cpu if options.cpu else gpu).compare(options)


if __name__ == "__main__":
    main()
