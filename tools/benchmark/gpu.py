"""Times Doppio and a PyTorch peer on one GPU."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .nets import Net, inference_error, parse_workload, require_accuracy, run, training_error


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
        timing = run(options.doppio, "time", *subject, *device, "--iterations=150", "--json")
    report = json.loads(timing.stdout)
    return Result(report["step_ms" if trains else "forward_ms"], report["memory_mb"])


def peer_runs(workloads: list[str], options: argparse.Namespace) -> list[str]:
    return [
        f"{workload}:{variant}"
        for workload in (workloads if options.peer else [])
        for variant in options.variants.split(",")
        if variant != "autotune" or options.autotune in workload
    ]


def peer_command(runs: list[str], options: argparse.Namespace) -> list[str]:
    return [sys.executable, options.peer, *runs, *["--fp32"] * options.fp32]


def compile_peer(options: argparse.Namespace) -> None:
    """Fills PyTorch's cache, with all runs side by side."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for each in peer_runs(options.workloads, options):
            command = peer_command([each], options)
            pool.submit(subprocess.run, command, capture_output=True, check=False)


def time_peer(options: argparse.Namespace) -> dict[str, Result]:
    """The fastest variant for each workload."""
    runs = peer_runs(options.workloads, options)
    printed = run(*peer_command(runs, options)).stdout if runs else ""
    reports = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    return {
        report["workload"].rpartition(":")[0]: Result(report["ms"], report["peak_mb"])
        for report in sorted(reports, key=lambda report: -float(report["ms"]))
    }


def compare(options: argparse.Namespace) -> None:
    errors = [check_doppio(workload, options) for workload in options.workloads]
    compile_peer(options)
    peers = time_peer(options)
    print("| Workload | Error | Doppio ms | MiB | Peer ms | MiB | Ratio |\n" + "| --- " * 7 + "|")
    for workload, error in zip(options.workloads, errors, strict=True):
        ours = time_doppio(workload, options)
        cells = [Path(workload).name, f"{error:.1e}", f"{ours.ms:.4f}", f"{ours.megabytes:.0f}"]
        if peer := peers.get(workload):
            cells += [f"{peer.ms:.4f}", f"{peer.megabytes:.0f}", f"{peer.ms / ours.ms:.2f}"]
        print("|", " | ".join(cells + [""] * (7 - len(cells))), "|", flush=True)
