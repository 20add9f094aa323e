"""tools/bench, as far as it goes without its peers."""

import json
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

import doppio as caffe
from benchmark import __main__ as bench
from benchmark import gpu, nets
from support import given, layer, linear

DOPPIO = str(Path(sys.executable).with_name("doppio"))
CONVOLUTION = layer(
    "Convolution", "x", "conv", "convolution_param { num_output: 4 kernel_size: 3 }"
)


def net_of(*layers):
    Path("given.prototxt").write_text(given("x", 1, 3, 8, 8) + "".join(layers))
    return nets.Net("given.prototxt", DOPPIO, Path.cwd())


def test_gives_weights_to_a_net_without_fillers():
    net = net_of(CONVOLUTION)
    timed = caffe.Net(str(net.deploy(5)), str(net.random_weights()), caffe.TEST)
    assert timed.blobs["conv"].data.shape == (5, 4, 6, 6)
    assert np.all(timed.params["conv"][0].data != 0)


def test_keeps_a_softmax_in_the_middle_of_a_net():
    net = net_of(CONVOLUTION, layer("Softmax", "conv", "prob"), layer("Flatten", "prob", "flat"))
    assert list(caffe.Net(str(net.deploy(1)), caffe.TEST).blobs) == ["x", "conv", "prob", "flat"]


@pytest.mark.parametrize(
    ("head", "loss"),
    [
        ("", "Reduction"),
        (linear("conv", "scores", 10) + layer("Softmax", "scores", "prob"), "SoftmaxWithLoss"),
    ],
)
def test_chooses_the_loss_by_the_output(head, loss):
    solver = caffe.SGDSolver(str(net_of(CONVOLUTION, head).solver(2, "base_lr: 0.01", draws=True)))
    assert solver.net.layers[-1].type == loss


def test_finds_no_error_where_there_is_none():
    net = net_of(CONVOLUTION)
    assert nets.inference_error(net, 3, ["--cpu"]) < 1e-6
    assert nets.training_error(net, 3, ["--cpu"]) < 1e-5


@pytest.mark.parametrize("result", [[1, 2.01], [1, np.nan], [0, 0]])
def test_refuses_a_wrong_result(result):
    with pytest.raises(SystemExit, match="the net: the result is wrong"):
        nets.require_accuracy("the net", nets.relative_error(result, [1, 2]), "fp32")


def test_prints_the_ratio_to_a_peer(monkeypatch, capsys):
    Path("peer.py").write_text(f"print({json.dumps({'ms': 1000})!r})")
    options = ["--cpu", "--rounds=1", "--peer=peer.py", f"--doppio={DOPPIO}", "--runtimes"]
    monkeypatch.setattr(sys, "argv", ["bench", "lenet:train:2", *options])
    bench.main()
    name, ours, peer, ratio = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert (name, peer) == ("lenet:train:2", "1000")
    assert float(ratio) == pytest.approx(1000 / float(ours), rel=1e-2)


def test_takes_the_fastest_variant_of_a_gpu_peer():
    Path("peer.py").write_text(
        "import json, sys\n"
        "(workload,) = sys.argv[1:]\n"
        "ms = 1 if workload.endswith('autotune') else 2\n"
        "print(json.dumps({'ms': ms, 'peak_mb': 10 * ms}))"
    )
    options = Namespace(peer="peer.py", variants="compile,autotune", autotune="infer", fp32=False)
    assert gpu.time_peer("lenet:infer:1", options) == gpu.Result(1, 10)
    assert gpu.time_peer("lenet:train:1", options) == gpu.Result(2, 20)
