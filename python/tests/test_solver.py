import gc
import os
import signal
import threading

import numpy as np
import pytest

import doppio as caffe
from support import (
    REGRESSION,
    assert_near,
    feed,
    given,
    layer,
    linear,
    make_net,
    noise,
    regression_by_hand,
    write_solver,
)

pytestmark = pytest.mark.usefixtures("device")


def make_solver(fields="", kind=caffe.get_solver):
    solver = kind(write_solver(REGRESSION, fields))
    for net in (solver.net, *solver.test_nets):
        feed(net)
    return solver


def weights_of(solver):
    return solver.net.params["hidden"][0].data.copy()


def test_a_step_leaves_its_blobs_diffs_and_steps(device):
    solver = make_solver()
    net = solver.net
    assert net.device == device
    for iteration in range(1, 4):
        before, expected = weights_of(solver), regression_by_hand(net)
        solver.step(1)
        assert solver.iter == iteration
        for name in ("loss", "y", "hidden"):
            assert_near(net.blobs[name].data, expected[name])
        assert_near(net.blobs["hidden"].diff, expected["dhidden"])
        assert_near(net.params["hidden"][0].diff, 0.1 * expected["dw1"])
        assert_near(weights_of(solver), before - 0.1 * expected["dw1"])


def test_views_stay_live_across_steps():
    solver = make_solver()
    net = solver.net
    x, y, dy, loss = (
        net.blobs["x"].data,
        net.blobs["y"].data,
        net.blobs["y"].diff,
        net.blobs["loss"].data,
    )
    weights = net.params["hidden"][0].data
    for seed in range(4):
        x[...], weights[...] = noise(4, 3, seed=seed), noise(5, 3, seed=seed)
        expected = regression_by_hand(net)
        solver.step(1)
        assert_near(y, expected["y"])
        assert_near(dy, expected["dy"])
        assert_near(loss, expected["loss"])
        assert_near(weights, noise(5, 3, seed=seed) - 0.1 * expected["dw1"])


def test_a_hidden_blob_has_the_dropout_of_its_step():
    text = given("x", 1, 64) + layer("Dropout", "x", "kept") + layer("TanH", "kept", "seen")
    solver = caffe.get_solver(write_solver(text + linear("kept", "y", 1)))
    solver.net.blobs["x"].data[...] = 1
    solver.step(3)
    assert_near(np.tanh(solver.net.blobs["kept"].data), solver.net.blobs["seen"].data)


def test_the_class_decides_the_method():
    assert type(make_solver("type: 'Adam'")) is caffe.AdamSolver
    solver = make_solver("type: 'SGD' momentum: 0.9", caffe.AdamSolver)
    solver.step(1)
    assert_near(abs(solver.net.params["y"][1].diff), 0.1)


def test_test_nets_follow_the_weights_and_outlive_the_solver():
    solver = make_solver("test_iter: 1 test_interval: 100")
    solver.step(5)
    (net,), expected = solver.test_nets, regression_by_hand(solver.net)["loss"]
    del solver
    gc.collect()
    assert_near(net.forward()["loss"], expected)


def test_resumes_from_a_snapshot():
    fields = "momentum: 0.9 max_iter: 6 snapshot_prefix: 'run'"
    whole, resumed = make_solver(fields), make_solver(fields)
    whole.step(3)
    whole.snapshot()
    whole.solve()
    resumed.solve("run_iter_3.solverstate")
    assert resumed.iter == resumed.param.max_iter == 6
    assert_near(weights_of(resumed), weights_of(whole))


def test_weights_that_a_script_sets_replace_those_of_the_file():
    saved = make_net(REGRESSION)
    saved.save("start.caffemodel")
    solver = make_solver("weights: 'start.caffemodel'")
    assert_near(weights_of(solver), saved.params["hidden"][0].data)
    solver.net.params["hidden"][0].data[...] = 1
    solver.param.base_lr = 0
    solver.step(1)
    assert_near(weights_of(solver), 1)


@pytest.mark.parametrize(
    "fields", ["momentum: 0.9", "type: 'Adam' iter_size: 2 clip_gradients: 0.1"]
)
def test_callbacks_do_not_change_the_result(fields):
    plain, watched, calls = make_solver(fields), make_solver(fields), []
    watched.add_callback(lambda: calls.append("start"), lambda: calls.append("gradients"))
    plain.step(3)
    watched.step(3)
    assert calls == ["start", "gradients"] * 3
    assert_near(weights_of(watched), weights_of(plain))


def test_a_callback_edits_the_gradients():
    solver = make_solver()
    before = weights_of(solver)
    solver.add_callback(lambda: None, lambda: solver.net.params["hidden"][0].diff.fill(1))
    solver.step(2)
    assert_near(weights_of(solver), before - 0.2)


def test_applies_an_update_from_the_diffs():
    by_hand, plain = make_solver("momentum: 0.9"), make_solver("momentum: 0.9")
    for _ in range(3):
        by_hand.net.clear_param_diffs()
        by_hand.net.forward()
        by_hand.net.backward()
        by_hand.apply_update()
    plain.step(3)
    assert by_hand.iter == 3
    assert_near(weights_of(by_hand), weights_of(plain))


def test_ctrl_c_from_another_thread_ends_a_long_run(request):
    # A shell's background jobs start with this signal ignored, and Python leaves it so.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    solver = make_solver()
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        solver.step(2**31 - 1)
    reached = solver.iter
    solver.step(1)
    assert solver.iter == reached + 1


def test_bad_input_raises():
    with pytest.raises(caffe.Error, match="absent.prototxt"):
        caffe.SGDSolver("absent.prototxt")
    solver = make_solver()
    with pytest.raises(caffe.Error, match="net.prototxt"):
        solver.restore("net.prototxt")
    solver.net.blobs["x"].data[...] = np.inf
    with pytest.raises(caffe.Error, match="the loss is"):
        solver.step(1)
