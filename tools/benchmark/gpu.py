"""Times Doppio and a PyTorch peer on one GPU."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .nets import Net, inference_error, parse_workload, report_of, require_accuracy, training_error


@dataclass
class Result:
    ms: float
    megabytes: float


def device_flags(trains: bool, options: argparse.Namespace) -> tuple[str, list[str]]:
    precision = "fp32" if options.fp32 else "bf16" if trains else "fp16"
    return precision, [f"--gpu={options.gpu}", f"--precision={precision}", "--tune"]


def check_doppio(workload: str, options: argparse.Namespace) -> float:
    name, trains, batch = parse_workload(workload)
    precision, device = device_flags(trains, options)
    with tempfile.TemporaryDirectory() as folder:
        net = Net(name, options.doppio, Path(folder))
        error = (training_error if trains else inference_error)(net, batch, device)
    require_accuracy(workload, error, precision)
    return error


def time_doppio(workload: str, options: argparse.Namespace) -> Result:
    name, trains, batch = parse_workload(workload)
    _, device = device_flags(trains, options)
    with tempfile.TemporaryDirectory() as folder:
        net = Net(name, options.doppio, Path(folder))
        subject = (
            ["--solver", net.solver(batch, "base_lr: 0.001", draws=False)]
            if trains
            else ["--model", net.deploy(batch), "--phase=TEST"]
        )
        report = report_of(options.doppio, "time", *subject, *device, "--iterations=150", "--json")
    return Result(report["step_ms" if trains else "forward_ms"], report["memory_mb"])


def peer_commands(workload: str, options: argparse.Namespace) -> list[list[str]]:
    """A process for each variant, so that none counts memory that another left."""
    return [
        [sys.executable, options.peer, f"{workload}:{variant}", *["--fp32"] * options.fp32]
        for variant in options.variants.split(",")
        if options.peer and (variant != "autotune" or options.autotune in workload)
    ]


def compile_peer(options: argparse.Namespace) -> None:
    """Fills PyTorch's cache, with all runs side by side."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for workload in options.workloads:
            for command in peer_commands(workload, options):
                pool.submit(subprocess.run, command, capture_output=True, check=False)


def time_peer(workload: str, options: argparse.Namespace) -> Result | None:
    """The fastest variant."""
    reports = [report_of(*command) for command in peer_commands(workload, options)]
    results = [Result(report["ms"], report["peak_mb"]) for report in reports]
    return min(results, key=lambda result: result.ms, default=None)


def compare(options: argparse.Namespace) -> None:
    errors = [check_doppio(workload, options) for workload in options.workloads]
    compile_peer(options)
    print("| Workload | Error | Doppio ms | MiB | Peer ms | MiB | Ratio |\n" + "| --- " * 7 + "|")
    for workload, error in zip(options.workloads, errors, strict=True):
        ours = time_doppio(workload, options)
        cells = [Path(workload).name, f"{error:.1e}", f"{ours.ms:.4f}", f"{ours.megabytes:.0f}"]
        if peer := time_peer(workload, options):
            cells += [f"{peer.ms:.4f}", f"{peer.megabytes:.0f}", f"{peer.ms / ours.ms:.2f}"]
        print("|", " | ".join(cells + [""] * (7 - len(cells))), "|", flush=True)
