from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import doppio as caffe
from support import given, layer

pytestmark = pytest.mark.usefixtures("device")

# A grid of 2x2 cells, with a box of one cell's size wherever a cell is red.
RED_CELLS = (
    given("data", 1, 3, 8, 8)
    + layer("Pooling", "data", "cells", "pooling_param { pool: AVE kernel_size: 4 stride: 4 }")
    + layer(
        "Convolution",
        "cells",
        "head",
        "convolution_param { num_output: 6 kernel_size: 1 } "
        f"blobs {{ shape {{ dim: [6, 3, 1, 1] }} data: {[0] * 12 + [40, -40, -40, 0, 0, 0]} }} "
        "blobs { shape { dim: 6 } data: [0, 0, 0, 0, -20, 20] }",
    )
    + layer("Yolo", "head", "", "yolo_param { num_classes: 1 anchor: [4, 4] }", name="yolo")
    + "detector_param { class_name: 'red' }"
)


@pytest.fixture
def detector():
    Path("red.prototxt").write_text(RED_CELLS)
    return caffe.Detector("red.prototxt", batch=2)


def picture(row, column):
    pixels = np.zeros((16, 32, 3), np.uint8)
    pixels[8 * row : 8 * row + 8, 16 * column : 16 * column + 16, 0] = 255
    return pixels


def boxes(detections):
    return [tuple(round(edge) for edge in each.box) for each in detections]


def test_finds_boxes_in_an_array(detector):
    (found,) = detector.detect(picture(0, 1))
    assert (found.label, found.class_id, found.score) == ("red", 0, pytest.approx(1))
    assert found.box == pytest.approx((16, 0, 32, 8))


@pytest.mark.parametrize(
    "form",
    [
        lambda pixels: pixels / 255,
        np.asfortranarray,
        lambda pixels: np.dstack([pixels, pixels[..., :1]]),
    ],
    ids=["floats", "strided", "alpha"],
)
def test_takes_other_forms_of_array(detector, form):
    assert boxes(detector(form(picture(1, 0)))) == [(0, 8, 16, 16)]


def test_takes_paths_and_pillows_images(detector):
    image = pytest.importorskip("PIL.Image").fromarray(picture(1, 1))
    image.save("red.png")
    for source in ("red.png", Path("red.png"), image.convert("P")):
        assert boxes(detector(source)) == [(16, 8, 32, 16)]


@pytest.mark.parametrize("batch", [list, iter, np.stack])
def test_takes_any_number_of_images(detector, batch):
    found = detector(batch([picture(0, 0), picture(2, 2), picture(1, 1)]))
    assert [boxes(each) for each in found] == [[(0, 0, 16, 8)], [], [(16, 8, 32, 16)]]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("absent.jpg", "absent.jpg"),
        (np.zeros((3, 8, 8), np.uint8), "height x width"),
        (np.zeros((0, 8, 3), np.uint8), "height x width"),
        (np.full((8, 8, 3), 255.0), "floats from 0 to 1"),
    ],
)
def test_a_bad_image_raises(detector, image, message):
    with pytest.raises(caffe.Error, match=message):
        detector(image)


def test_threads_that_share_a_detector_get_their_own_boxes(detector):
    cells = [(0, 0), (0, 1), (1, 0), (1, 1)] * 100
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda cell: boxes(detector(picture(*cell))), cells))
    assert found == [[(16 * x, 8 * y, 16 * x + 16, 8 * y + 8)] for y, x in cells]
