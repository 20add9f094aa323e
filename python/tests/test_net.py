import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import doppio as caffe
from support import (
    FOLDED,
    FORCED,
    RAMP,
    REGRESSION,
    assert_near,
    feed,
    given,
    layer,
    linear,
    make_net,
    noise,
    regression_by_hand,
    shape,
)

pytestmark = pytest.mark.usefixtures("device")

# y = 2x + x²
FORKED = (
    FORCED
    + given("x", 3)
    + layer("Power", "x", "a", "power_param { scale: 2 }")
    + layer("Power", "x", "b", "power_param { power: 2 }")
    + layer("Eltwise", "a b", "y")
)


def test_runs_on_the_device_of_the_mode(device):
    assert make_net(FOLDED).device == device
    assert make_net(FOLDED, device="cpu").device == "cpu"


def test_lists_layers_and_blobs_with_caffes_splits():
    net = make_net(FORKED)
    assert list(net.blobs) == ["x", "x_x_0_split_0", "x_x_0_split_1", "a", "b", "y"]
    assert [each.type for each in net.layers] == ["Input", "Split", "Power", "Power", "Eltwise"]
    assert list(net.layer_dict) == ["x", "x_x_0_split", "a", "b", "y"]
    assert net.bottom_names["b"] == ["x_x_0_split_1"]
    assert (net.inputs, net.outputs, net.top_names["a"]) == (["x"], ["y"], ["a"])


def test_describes_blobs_and_params():
    net = make_net(REGRESSION)
    blob = net.params["hidden"][0]
    assert (blob.shape, blob.count, blob.num, blob.channels, blob.width) == ((5, 3), 15, 5, 3, 1)
    assert list(net.params) == ["hidden", "y"]
    assert net.blob_loss_weights == {"x": 0, "target": 0, "hidden": 0, "y": 0, "loss": 1}


def test_chooses_layers_by_level_and_stage():
    text = (
        given("x", 1)
        + layer("TanH", "x", "a", "include { min_level: 1 }")
        + layer("TanH", "x", "b", "include { stage: 'deploy' }")
    )
    assert make_net(text, level=1).outputs == ["a"]
    assert make_net(text, stages=["deploy"]).outputs == ["b"]


def test_forward_returns_the_outputs_and_the_named_blobs():
    results = make_net(FOLDED).forward(blobs=["doubled"], x=RAMP)
    assert {name: values.ravel().tolist() for name, values in results.items()} == {
        "y": [0, 0, 6, 12],
        "doubled": [0, 1, 4, 6],
    }


def test_forward_runs_a_range_from_a_written_blob():
    net = make_net(FOLDED)
    assert list(net.forward(end="doubled", x=RAMP)) == ["doubled"]
    net.blobs["doubled"].data[...] += 1
    assert net.forward(start="scaled")["y"].ravel().tolist() == [0, 0, 9, 15]


def test_forward_resumes_from_a_blob_that_fusion_hid():
    net = make_net(FOLDED)
    net.forward(x=RAMP)
    net.params["scaled"][1].data[...] = 0
    assert net.forward(start="scaled")["y"].ravel().tolist() == [0, 3, 12, 18]


def test_layer_by_layer_equals_all_at_once():
    net = make_net(FORKED)
    net.blobs["x"].data[...] = [1, 2, 3]
    for name in net.layer_dict:
        net.forward(start=name, end=name)
    net.blobs["y"].diff[...] = 1
    for name in reversed(net.layer_dict):
        net.backward(start=name, end=name)
    assert_near(net.blobs["y"].data, [3, 8, 15])
    assert_near(net.blobs["x"].diff, [4, 6, 8])


def test_backward_from_one_branch_does_not_accumulate():
    net = make_net(FORKED)
    for _ in range(3):
        net.forward(end="a", x=np.float32([1, 2, 3]))
        net.blobs["a"].diff[...] = 1
        assert_near(net.backward(start="a")["x"], [2, 2, 2])


def test_backward_stops_at_its_end():
    net = make_net(REGRESSION)
    feed(net)
    net.forward()
    diffs = net.backward(end="hidden_relu")
    assert_near(diffs["hidden"], regression_by_hand(net)["dhidden"])
    assert not net.params["hidden"][0].diff.any()


def test_backward_gives_every_diff():
    net = make_net(REGRESSION)
    feed(net)
    net.forward()
    expected = regression_by_hand(net)
    for passes in (1, 2):
        net.backward()
        assert_near(net.blobs["y"].diff, expected["dy"])
        assert_near(net.blobs["hidden"].diff, expected["dhidden"])
        assert_near(net.params["hidden"][0].diff, passes * expected["dw1"])


def test_a_blob_that_comes_from_weights_alone_has_its_diff():
    text = layer("Parameter", "", "image", f"parameter_param {{ {shape(1, 1, 2, 2)} }}")
    text += layer("Power", "image", "twice", "power_param { scale: 2 }") + linear("twice", "y", 1)
    net = make_net("force_backward: true " + text)
    net.forward()
    net.backward(y=np.ones((1, 1)))
    weights = net.params["y"][0].data.reshape(1, 1, 2, 2)
    assert_near(net.blobs["twice"].diff, weights)
    assert_near(net.blobs["image"].diff, 2 * weights)


def test_a_hidden_blob_is_that_of_the_last_pass_whatever_was_edited_since():
    net = make_net(FOLDED)
    net.forward(x=RAMP)
    net.blobs["x"].data[...] = 100
    net.params["doubled"][0].data[...] = 100
    assert net.blobs["scaled"].data.ravel().tolist() == [-6, -3, 6, 12]


def test_a_hidden_diff_is_that_of_the_last_backward_pass():
    net = make_net(FOLDED)
    net.forward(x=RAMP)
    net.backward(y=np.ones_like(RAMP))
    net.forward(x=-RAMP)
    assert net.blobs["doubled"].diff.ravel().tolist() == [0, 0, 3, 3]


def test_a_blob_stays_right_however_seldom_it_is_read():
    net = make_net(FOLDED)
    for step in range(40):
        net.forward(x=RAMP + step)
        if step in (0, 1, 9, 39):
            assert_near(net.blobs["doubled"].data, 2 * (RAMP + step))


def test_views_stay_live_across_passes():
    net = make_net(FORCED + FOLDED)
    x, hidden, y = (net.blobs[name].data for name in ("x", "doubled", "y"))
    dx, dhidden, dy = (net.blobs[name].diff for name in ("x", "doubled", "y"))
    weight, dweight = net.params["doubled"][0].data, net.params["doubled"][0].diff
    for value in (2, 3, 4, 5):
        x[...], weight[...], dy[...] = value, value, value
        net.clear_param_diffs()
        net.forward()
        net.backward()
        found = [view.flat[0] for view in (hidden, y, dhidden, dx, dweight)]
        assert found == [value**2, 3 * value**2 - 6, 3 * value, 3 * value**2, 12 * value**2]


def test_an_edit_counts_after_its_view_is_gone():
    net = make_net(FOLDED)
    bias = net.params["scaled"][1].data
    net.forward(x=RAMP)
    bias[...] = 0
    del bias
    assert net.forward()["y"].ravel().tolist() == [0, 3, 12, 18]


def test_blobs_and_views_outlive_their_net():
    net = make_net(FOLDED)
    y, hidden = net.forward(x=RAMP)["y"], net.blobs["doubled"]
    del net
    gc.collect()
    assert (y.flat[3], hidden.data.flat[3]) == (12, 6)


def test_follows_a_reshaped_input():
    net = make_net(FOLDED)
    old = net.forward(x=RAMP)["y"]
    net.blobs["x"].reshape(2, 1, 3, 5)
    net.reshape()
    assert net.blobs["scaled"].shape == (2, 1, 3, 5)
    net.blobs["x"].reshape(3, 1, 1, 1)
    assert net.forward(x=np.full((3, 1, 1, 1), 2))["y"].ravel().tolist() == [6, 6, 6]
    assert old.ravel().tolist() == [0, 0, 6, 12]


def test_constant_dummy_data_keeps_what_is_written_to_it():
    dummy = layer("DummyData", "", "x", f"dummy_data_param {{ {shape(2)} }}")
    net = make_net(dummy + layer("AbsVal", "x", "y"))
    net.blobs["x"].data[...] = [-1, 2]
    assert (net.inputs, net.forward()["y"].tolist()) == ([], [1, 2])


def test_runs_any_number_of_items_in_batches():
    net, x = make_net(FORKED), np.arange(7.0)
    assert_near(net.forward_all(x=x)["y"], 2 * x + x**2)
    data, diffs = net.forward_backward_all(blobs=["a"], x=x, y=np.ones(7))
    assert_near(data["a"], 2 * x)
    assert_near(diffs["x"], 2 + 2 * x)


def test_takes_batches_from_memory():
    fields = "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 }"
    net = make_net(layer("MemoryData", "", "x label", fields))
    net.set_input_arrays(np.arange(4).reshape(4, 1, 1, 1), np.arange(4, 8))
    assert [net.forward()["label"].tolist() for _ in range(3)] == [[4, 5], [6, 7], [4, 5]]


@pytest.mark.parametrize("save", [caffe.Net.save, caffe.Net.save_hdf5])
def test_both_constructors_load_what_was_saved(save):
    saved = make_net(REGRESSION)
    save(saved, Path("weights"))
    for net in (
        caffe.Net("net.prototxt", "weights", caffe.TEST),
        caffe.Net("net.prototxt", caffe.TEST, weights="weights"),
    ):
        assert (net.params["y"][0].data == saved.params["y"][0].data).all()


def test_warns_of_weights_that_match_no_layer():
    make_net(REGRESSION).save("other.caffemodel")
    with pytest.warns(UserWarning, match="none of its layers"):
        make_net(given("z", 1, 1) + linear("z", "out", 1)).copy_from("other.caffemodel")


def test_shares_weights_with_another_net():
    net, source = make_net(FOLDED), make_net(FOLDED)
    net.forward(x=RAMP)
    source.forward(x=RAMP)
    net.share_with(source)
    source.params["scaled"][1].data[...] = 0
    assert net.forward()["y"].ravel().tolist() == [0, 3, 12, 18]


def test_a_seed_fixes_the_fillers():
    def weights():
        return make_net(REGRESSION).params["y"][0].data.tolist()

    caffe.set_random_seed(7)
    first, second = weights(), weights()
    caffe.set_random_seed(7)
    assert weights() == first != second


def test_nets_run_in_threads():
    nets = [make_net(given("x", 8, 64) + linear("x", "y", 64)) for _ in range(3)]

    def run(net):
        return [net.forward(x=noise(8, 64, seed=seed))["y"].copy() for seed in range(20)]

    with ThreadPoolExecutor(3) as pool:
        assert_near(list(pool.map(run, nets)), [run(net) for net in nets])


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda _: caffe.Net("absent", caffe.TEST), caffe.Error, "absent: there is no such file"),
        (lambda _: make_net("layer {\n nme: 1"), caffe.Error, "net.prototxt:2"),
        (lambda _: make_net(FOLDED, 5), caffe.Error, "must be TRAIN or TEST"),
        (lambda _: make_net(FOLDED, device=99), caffe.Error, "there is no GPU 99"),
        (lambda _: make_net(FOLDED, precision="fp8"), caffe.Error, "must be fp32"),
        (lambda _: caffe.set_device(-1), caffe.Error, "there is no GPU -1"),
        (lambda net: net.copy_from("net.prototxt"), caffe.Error, "net.prototxt"),
        (lambda net: net.save("absent/weights"), caffe.Error, "absent/weights"),
        (lambda net: net.forward(z=RAMP), caffe.Error, "the net's inputs are"),
        (lambda net: net.forward(x=noise(2, 1, 1, 4)), caffe.Error, "its batch must be"),
        (lambda net: net.forward(start="z"), ValueError, "no layer 'z'"),
        (lambda net: net._forward(0, 99), caffe.Error, "no layer 99"),
        (lambda net: net.blobs["x"].reshape(-1), caffe.Error, "negative"),
        (lambda net: net.blobs["x"].reshape(2**40, 2**40), caffe.Error, "too many"),
        (lambda net: net.blobs["x"].reshape(1.5), TypeError, "whole numbers"),
        (lambda net: net.params["scaled"][0].reshape(2), caffe.Error, "the net's definition"),
        (lambda net: net.set_input_arrays(RAMP, RAMP), caffe.Error, "no MemoryData"),
    ],
)
def test_bad_input_raises_and_leaves_the_net_usable(misuse, error, message):
    net = make_net(FOLDED)
    with pytest.raises(error, match=message):
        misuse(net)
    assert net.forward(x=RAMP)["y"].flat[3] == 12


def test_backward_refuses_shapes_that_forward_has_not_seen():
    net = make_net(FORCED + FOLDED)
    net.forward()
    net.backward()
    net.blobs["x"].reshape(2, 1, 1, 4)
    with pytest.raises(caffe.Error, match="needs a forward pass"):
        net.backward()
