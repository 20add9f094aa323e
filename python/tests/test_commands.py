"""`python -m doppio`, and the `doppio` command."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from skimage.io import imsave

from support import given, layer, linear, write_solver

SCRIPT = """
import multiprocessing, os, sys
os.environ["GLOG_minloglevel"] = "2"
import caffe, caffe.io, doppio, sibling
from caffe import layers as L
from caffe.proto import caffe_pb2
from caffe.proto.caffe_pb2 import Datum

def child():
    print(caffe.Net is doppio.Net)

if __name__ == "__main__":
    print(caffe is doppio, Datum is doppio.proto.caffe_pb2.Datum, sys.argv[1:], flush=True)
    caffe.log("not shown")
    process = multiprocessing.get_context("spawn").Process(target=child)
    process.start()
    process.join()
    sys.exit(3)
"""

LAYERS = """
import caffe
print("imported")

class Ones(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = 1
"""

DAEMON = """
import threading, doppio
net = doppio.Net("net.prototxt", doppio.TEST)
threading.Thread(target=lambda: [net.forward() for _ in range(10**9)], daemon=True).start()
net.forward()
"""


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


def doppio(*arguments):
    return run("-c", "import sys, doppio._command as c; sys.exit(c.main())", *arguments)


def test_a_script_imports_doppio_as_caffe():
    Path("project").mkdir()
    Path("project/sibling.py").write_text("import caffe._caffe")
    Path("project/script.py").write_text(SCRIPT)
    done = run("-m", "doppio", "project/script.py", "--help")
    assert (done.returncode, done.stdout, done.stderr) == (3, "True True ['--help']\nTrue\n", "")


def test_a_script_may_end_while_a_daemon_thread_runs_a_net():
    Path("net.prototxt").write_text(given("x", 64, 256) + linear("x", "y", 256))
    done = run("-c", DAEMON)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_command_runs_python_layers_only_if_allowed():
    Path("my_layers.py").write_text(LAYERS)
    ones = layer("Python", "x", "ones", "python_param { module: 'my_layers' layer: 'Ones' }")
    net = given("x", 1, 1) + ones + linear("ones", "y", 1) + layer("EuclideanLoss", "x y", "loss")
    solver = write_solver(net, "max_iter: 2 solver_mode: CPU")

    refused = doppio("train", "--solver", solver)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "--allow_python" in refused.stderr
    allowed = doppio("train", "--solver", solver, "--allow_python")
    assert (allowed.returncode, allowed.stdout) == (0, "imported\n"), allowed.stderr
    assert Path("solver_iter_2.caffemodel").exists()


def test_detect_reports_many_photos_in_order_and_each_broken_one():
    Path("photos").mkdir()
    names = [f"photos/{index:03}.png" for index in range(200)]
    broken = names[::70]
    for width, name in enumerate(names, 1):
        imsave(name, np.zeros((8, width, 3), np.uint8), check_contrast=False)
    for name in broken:
        Path(name).write_text("no photo")

    done = doppio("detect", "--model=tiny-yolo-face", "--json", "photos")
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 1
    assert [(each["image"], each["width"]) for each in reports] == [
        (name, width) for width, name in enumerate(names, 1) if name not in broken
    ]
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == broken
