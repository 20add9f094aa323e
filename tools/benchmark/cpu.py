"""Times Doppio and its peers on the CPU, taking turns."""

from __future__ import annotations

import argparse
import os
import re
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from . import runtimes
from .nets import Net, parse_workload, relative_error, report_of, require_accuracy, run

RUNTIMES: dict[str, Callable[[Path, dict[str, runtimes.Array], int], runtimes.Forward]] = {
    "onnxruntime": runtimes.onnx_runtime,
    "openvino": runtimes.openvino,
    "ncnn": runtimes.ncnn,
    "openvino-bf16": partial(runtimes.openvino, precision="bf16"),
}
TURN_MS = 500
# Thread pools spin for a while after their work, which would slow the next contender.
REST_SECONDS = 0.2

# By name, functions that each take a turn and return the median milliseconds of its runs.
Contenders = dict[str, Callable[[], float]]


def runs_in_turn(ms: float) -> int:
    return min(max(round(TURN_MS / ms), 3), 2000)


class DoppioTimer:
    """Counts the conversion of inputs and outputs too, as the peers' times include it."""

    def __init__(self, options: argparse.Namespace, *subject: object) -> None:
        self.command = [options.doppio, "time", *subject, "--cpu", f"--threads={options.threads}"]
        self.runs = 3

    def __call__(self) -> float:
        report = report_of(*self.command, "--json", f"--iterations={self.runs}")
        ms = report["step_ms" if "step_ms" in report else "forward_ms"] + report["conversion_ms"]
        self.runs = runs_in_turn(ms)
        return ms


def time_runtime(forward: runtimes.Forward) -> float:
    runs = runs_in_turn(1e3 * min(timeit.repeat(forward, number=1, repeat=2)))
    return 1e3 * statistics.median(timeit.repeat(forward, number=1, repeat=runs))


def time_pytorch(workload: str, options: argparse.Namespace) -> float:
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    return report_of(sys.executable, options.peer, "--cpu", f"{workload}:graph")["ms"]


def input_shape(model: list[object], doppio: str) -> list[int]:
    summary = run(doppio, "summary", *model[:2]).stdout
    return [int(extent) for extent in re.findall(r" (\d+(?:x\d+)+) ", summary)[0].split("x")]


def export(model: list[object], shape: list[int], doppio: str, folder: Path) -> Path:
    path = folder / f"batch{shape[0]}.onnx"
    run(doppio, "convert", *model, "--shape", "x".join(map(str, shape)), "--output", path)
    return path


def inference(model: list[object], options: argparse.Namespace, folder: Path) -> Contenders:
    """Requires each contender to give the results of Doppio's fp32."""
    precision = f"--precision={options.precision}"
    contenders: Contenders = {"Doppio": DoppioTimer(options, *model, "--phase=TEST", precision)}
    shape = input_shape(model, options.doppio)
    graph = import_module("onnx").load(export(model, shape, options.doppio, folder)).graph
    name, outputs = graph.input[0].name, [output.name for output in graph.output]
    images = np.random.default_rng(1).random(shape, np.float32)
    np.save(folder / f"{name}.npy", images)
    contenders["Doppio"]()  # Tunes the kernels, so that those are the ones checked.

    def results(bits: str) -> list[runtimes.Array | None]:
        arrays = ["--inputs", folder, "--outputs", folder / "out"]
        device = ["--cpu", f"--precision={bits}", f"--threads={options.threads}"]
        run(options.doppio, "forward", *model, *arrays, *device)
        files = [folder / "out" / f"{output.replace('/', '_')}.npy" for output in outputs]
        # An export ends before a DetectionOutput, whose bottoms Doppio does not write.
        return [np.load(file) if file.exists() else None for file in files]

    exact = results("fp32")

    def check(contender: str, given: Iterable[runtimes.Array | None], bits: str) -> None:
        for actual, expected in zip(given, exact, strict=True):
            if expected is not None:
                error = relative_error(np.asarray(actual).ravel(), expected.ravel())
                require_accuracy(f"{model[1]} in {contender}", error, bits)

    if options.precision != "fp32":
        check("Doppio", results(options.precision), options.precision)
    for runtime in options.runtimes:
        batch = 1 if runtime == "ncnn" else shape[0]
        path = export(model, [batch, *shape[1:]], options.doppio, folder)
        forward = RUNTIMES[runtime](path, {name: images}, options.threads)
        check(runtime, forward(), "bf16" if runtime.endswith("bf16") else "fp32")
        contenders[runtime] = partial(time_runtime, forward)
    return contenders


def contenders_for(workload: str, options: argparse.Namespace, folder: Path) -> Contenders:
    if (given := Path(workload)).is_dir():
        (model,) = [*given.glob("*.prototxt"), *given.glob("*.cfg")]
        (weights,) = [*given.glob("*.caffemodel*"), *given.glob("*.weights")]
        return inference(["--model", model, "--weights", weights], options, folder)
    name, trains, batch = parse_workload(workload)
    net = Net(name, options.doppio, folder)
    if not trains:
        # Shifts would leave far fewer zeros after ReLUs than a trained net has, and zeros save time.
        weights = net.random_weights(shifts=options.precision != "fp32")
        return inference(["--model", net.deploy(batch), "--weights", weights], options, folder)
    solver = net.solver(batch, "base_lr: 0.001", draws=False)
    contenders: Contenders = {"Doppio": DoppioTimer(options, "--solver", solver)}
    if options.peer:
        contenders["PyTorch"] = partial(time_pytorch, workload, options)
    return contenders


def best_turns(contenders: Contenders, rounds: int) -> dict[str, float]:
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, take_turn in contenders.items():
            time.sleep(REST_SECONDS)
            best[name] = min(best[name], take_turn())
    return best


def compare(options: argparse.Namespace) -> None:
    columns = ["Doppio", *options.runtimes, *["PyTorch"] * bool(options.peer)]
    print("| Workload |", " ms | ".join(columns), "ms | Fastest peer / Doppio |")
    print("| --- " + "| ---: " * (len(columns) + 1) + "|")
    for workload in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            times = best_turns(contenders_for(workload, options, Path(folder)), options.rounds)
        cells = [f"{times[name]:.4g}" if name in times else "" for name in columns]
        ours = times.pop("Doppio")
        ratio = f"{min(times.values()) / ours:.2f}" if times else ""
        print("|", " | ".join([Path(workload).name, *cells, ratio]), "|", flush=True)
