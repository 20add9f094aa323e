"""Writes the nets that are timed, and checks Doppio's results on them."""

from __future__ import annotations

import json
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
# Each with the shape of one item.
BUNDLED = {
    "tiny_yolo": (ROOT / "models/tiny-yolo-voc/deploy.prototxt", [3, 416, 416]),
    "lenet": (ROOT / "models/lenet/net.prototxt", [1, 28, 28]),
}
# Relative error against fp32: of the outputs, and of the first losses of a training run.
TOLERANCE = {"fp32": 1e-3, "fp16": 1e-2, "bf16": 3e-2}


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result


def report_of(*command: object) -> dict[str, float]:
    """The figures that `doppio time --json` or the peer's script prints on its last line."""
    return dict(json.loads(run(*command).stdout.splitlines()[-1]))


def field(layer: str, name: str) -> str:
    """The first value of a field, in a layer as upgrade_net_proto_text prints it."""
    found = re.search(rf'^  {name}: "(.*)"$', layer, re.MULTILINE)
    return found[1] if found else ""


def with_random_weights(layer: str) -> str:
    layer = re.sub(r"^    weight_filler \{.*?^    \}\n", "", layer, flags=re.MULTILINE | re.DOTALL)
    filler = '\n    weight_filler { type: "xavier" }'
    return re.sub(r"(convolution|inner_product)_param \{", rf"\g<0>{filler}", layer)


def with_shift(layer: str) -> str:
    """Centred on their ReLUs' kinks, random batch norms magnify every rounding layer by layer."""
    scale = r"(?ms)(^  scale_param \{.*?)(?:^    bias_filler \{[^}]*\}\n)?(?=^  \})"
    return re.sub(scale, r"\1 bias_filler { value: 1 }", layer)


def shape_text(dims: list[int]) -> str:
    return f"shape {{ dim: {dims} }}"


class Net:
    """A net's layers between its input and its loss, from which the timed nets are written."""

    def __init__(self, name: str, doppio: str, folder: Path) -> None:
        self.doppio, self.folder = doppio, folder
        source, self.item = BUNDLED.get(name, (Path(name), []))
        run(doppio, "upgrade_net_proto_text", source, folder / "source.prototxt")
        definition = (folder / "source.prototxt").read_text()
        layers = re.findall(r"^layer \{.*?^\}\n", definition, re.MULTILINE | re.DOTALL)
        self.input = field(layers[0], "top")
        self.item = self.item or [int(dim) for dim in re.findall(r"dim: (\d+)", layers[0])][1:]
        outside = {"Input", "Data", "SoftmaxWithLoss", "Accuracy", "Yolo", "DetectionOutput"}
        self.layers = [with_random_weights(x) for x in layers if field(x, "type") not in outside]

    def write(self, name: str, *parts: str) -> Path:
        path = self.folder / name
        path.write_text("\n".join(parts))
        return path

    def source(self, top: str, dims: list[int], filler: str = "") -> str:
        """An input that stays on the device or, with a filler, one that is drawn in each pass."""
        kind = (
            f'"DummyData" dummy_data_param {{ data_filler {{ {filler} }}'
            if filler
            else '"Input" input_param {'
        )
        return f'layer {{ name: "{top}" top: "{top}" type: {kind} {shape_text(dims)} }} }}'

    def deploy(self, batch: int) -> Path:
        data = self.source(self.input, [batch, *self.item])
        return self.write("deploy.prototxt", data, *self.layers)

    def random_weights(self, shifts: bool = True) -> Path:
        """One step at a rate of 0 leaves random weights, and batch-norm statistics that fit."""
        solver = self.solver(2, "max_iter: 1", draws=True, shifts=shifts)
        run(self.doppio, "train", "--cpu", "--notune", "--solver", solver)
        return self.folder / "net_iter_1.caffemodel"

    def solver(self, batch: int, settings: str, draws: bool, shifts: bool = True) -> Path:
        """A classifier gets a softmax loss, and any other net the mean square of its output."""
        data = self.source(self.input, [batch, *self.item], 'type: "gaussian"' if draws else "")
        freezing = re.compile(r"(?ms)^(  param \{.*?^  \}|    use_global_stats: \w+)\n")
        layers = [freezing.sub("", x) for x in self.layers]
        if field(layers[-1], "type") == "Softmax":
            layers.pop()
        if draws and shifts:
            layers = [with_shift(x) for x in layers]
        summary = run(self.doppio, "summary", "--model", self.write("net.prototxt", data, *layers))
        dims = [int(dim) for dim in summary.stdout.splitlines()[-2].split()[2].split("x")]
        loss = f'layer {{ name: "loss" top: "loss" bottom: "{field(layers[-1], "top")}"'
        if math.prod(dims[2:]) == 1:
            labels = self.source("label", [batch], 'type: "uniform" max: 9' if draws else "")
            loss = f'{labels}\n{loss} bottom: "label" type: "SoftmaxWithLoss" }}'
        else:
            mean = f"operation: SUMSQ coeff: {1 / math.prod(dims)}"
            loss += f' type: "Reduction" loss_weight: 1 reduction_param {{ {mean} }} }}'
        return self.write(
            "solver.prototxt",
            f'net: "{self.write("net.prototxt", data, *layers, loss)}"',
            f'lr_policy: "fixed" momentum: 0.9 weight_decay: 0.0005 random_seed: 1 {settings}',
            f'snapshot_prefix: "{self.folder}/net"',
        )


def relative_error(actual: np.typing.ArrayLike, expected: np.typing.ArrayLike) -> float:
    return float(np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(np.array(expected)))


def inference_error(net: Net, batch: int, device: list[str]) -> float:
    """Compares the batch's first and last item with fp32 on the CPU."""
    weights = net.random_weights()
    images = np.random.default_rng(1).standard_normal([batch, *net.item], np.float32)

    def outputs(items: np.typing.NDArray[np.float32], flags: list[str]) -> list[Path]:
        folder = Path(tempfile.mkdtemp(dir=net.folder))
        np.save(folder / f"{net.input}.npy", items)
        model = ["--model", net.deploy(batch), "--weights", weights]
        run(net.doppio, "forward", *model, "--inputs", folder, "--outputs", folder / "out", *flags)
        return sorted((folder / "out").iterdir())

    pairs = zip(outputs(images, device), outputs(images[[0, -1]], ["--cpu"]), strict=True)
    return max(relative_error(np.load(ours)[[0, -1]], np.load(exact)) for ours, exact in pairs)


def training_error(net: Net, batch: int, device: list[str]) -> float:
    """Compares the losses of the first steps with untuned fp32 on the same device."""
    settings = "base_lr: 0.001 max_iter: 5 display: 1 snapshot_after_train: false"
    solver = net.solver(batch, settings, draws=True)

    def losses(*flags: str) -> list[float]:
        log = run(net.doppio, "train", "--solver", solver, *device, *flags).stderr
        return [float(loss) for loss in re.findall(r"iters\), loss = (\S+)", log)]

    return relative_error(losses(), losses("--precision=fp32", "--notune"))


def require_accuracy(subject: str, error: float, precision: str) -> None:
    if not error <= TOLERANCE[precision]:
        sys.exit(f"{subject}: the result is wrong, by a relative error of {error:.2g}")


def parse_workload(workload: str) -> tuple[str, bool, int]:
    """The net, whether it trains, and the batch."""
    name, mode, size = workload.rsplit(":", 2)
    return name, {"infer": False, "train": True}[mode], int(size)
