#include "doppio/detector.hpp"

#include <thread>

#include "net/support.hpp"

namespace doppio {
namespace {

using testing::IsEmpty;
using testing::SizeIs;

/// The label, the score and the corners of each box, one after the other.
Floats numbers(const Detections& boxes) {
  Floats all;
  for (const auto& [label, score, x1, y1, x2, y2] : boxes) {
    all.insert(all.end(), {static_cast<float>(label), score, x1, y1, x2, y2});
  }
  return all;
}

Image black(int width, int height) {
  return {width, height, 3, std::vector<uint8_t>(size_t{3} * width * height)};
}

void paint(Image& image, int x, int y, const std::vector<int>& rgb) {
  std::ranges::copy(rgb, &image.pixels[size_t{3} * (y * image.width + x)]);
}

class DetectorTest : public OnTarget {
 protected:
  static Detector make_detector(const std::string& model, DetectorOptions how = {}) {
    how.model = "model.prototxt";
    io::write_file(how.model, model);
    how.device = device();
    return Detector(how);
  }

  static std::string pointwise(const std::string& bottom, const std::string& top, int inputs,
                               const Floats& weights, const Floats& biases) {
    const int64_t outputs = std::ssize(biases);
    return layer(
        "Convolution", bottom, top,
        text("convolution_param { kernel_size: 1 num_output: ", outputs, " }",
             inline_blob({outputs, inputs, 1, 1}, weights), inline_blob({outputs}, biases)));
  }
};

class Decoding : public DetectorTest {
 protected:
  /// What a head on a 64x32 input finds, if in its 4x2 grid only the third cell of the second row
  /// is sure of an object. `entries` are the channels of that cell.
  static Floats decode(const std::string& settings, const Floats& entries) {
    Floats head(entries.size() * 8, -20);
    for (size_t channel = 0; channel < entries.size(); ++channel) {
      head[channel * 8 + 6] = entries[channel];
    }
    const Shape shape{1, std::ssize(entries), 2, 4};
    Detector detector = make_detector(
        input("data", {1, 3, 32, 64}) +
        layer("Parameter", "", "head",
              text("parameter_param { ", spelled(shape), " }", inline_blob(shape, head))) +
        layer("Yolo", "head", "", "name: 'yolo' yolo_param { num_classes: 2 " + settings + " }"));
    return numbers(detector.detect(black(64, 32)));
  }

  // The sigmoid of ln 3 is 3/4.
  static constexpr float kLn3 = 1.0986123f;
};

TEST_P(Decoding, OfARegionHasAnchorsInCellsAndOneClass) {
  EXPECT_THAT(decode("anchor: [0.5, 0.25] anchor_unit: CELLS softmax: true",
                     {0, kLn3, kLn2, 0, kLn3, 0, kLn3}),
              IsNear({1, 0.5625f, 32, 26, 48, 30}, 1e-4f));
}

TEST_P(Decoding, OfYoloHasAnchorsInPixelsAndIndependentClasses) {
  EXPECT_THAT(decode("anchor: [2, 2, 10, 6]", {0, 0, 0, 0, -20, 0, 0,  //
                                               kLn3, 0, 0, kLn2, 20, 0, kLn3}),
              IsNear({1, 0.75f, 39, 18, 49, 30, 0, 0.5f, 39, 18, 49, 30}, 1e-4f));
}

TEST_P(Decoding, StretchesTheCentreByScaleXY) {
  EXPECT_THAT(decode("anchor: [10, 6] scale_x_y: 1.5", {kLn3, -kLn3, 0, 0, 20, 20, -20}),
              IsNear({0, 1, 41, 15, 51, 21}, 1e-4f));
}

TEST_P(Decoding, SquaresTheSizeWithNewCoords) {
  EXPECT_THAT(decode("anchor: [8, 16] scale_x_y: 2 new_coords: true",
                     {0.75f, 0.25f, 0.75f, 0.25f, 0.5f, 0, 0.75f}),
              IsNear({1, 0.375f, 39, 14, 57, 18}, 1e-4f));
}

TEST_P(Decoding, ClipsBoxesToTheImage) {
  EXPECT_THAT(decode("anchor: [60, 20]", {0, 0, 0, 0, 20, 20, -20}),
              IsNear({0, 1, 10, 14, 64, 32}, 1e-4f));
}

TEST_P(Decoding, OfACfgTakesTheAnchorsThatItsMaskNames) {
  io::write_file("net.cfg",
                 "[net]\nwidth=8\nheight=8\nchannels=3\n"
                 "[convolutional]\nfilters=6\nsize=1\nstride=8\nactivation=linear\n"
                 "[yolo]\nmask=1\nanchors=1,1, 2,6, 7,7\nnum=3\nclasses=1\n");
  // A header of version 0.0, the biases, and filters that are all zero.
  Floats weights{0, 0, 0, 0, 0, 0, 0, 0, 20, 20};
  weights.resize(weights.size() + 18);
  io::write_file("net.weights", io::bytes_of(weights));
  Detector detector({.model = "net.cfg", .weights = "net.weights", .device = device()});
  EXPECT_THAT(numbers(detector.detect(black(8, 8))), IsNear({0, 1, 3, 1, 5, 7}, 1e-4f));
}

DOPPIO_TEST_ON(Decoding, each_device());

/// Uses a net that centres a box on every pixel, with arithmetic that is exact even in fp16. With
/// the colours in 256ths, the objectness is red, the side is 32 green^2, and class 0 has the
/// probability blue, class 1 the rest.
class Detecting : public DetectorTest {
 protected:
  static std::string pixel_net(int side) {
    return "detector_param { scale: 0.00390625 }\n" + input("data", {1, 3, side, side}) +
           head("data");
  }

  static std::string head(const std::string& bottom) {
    return pointwise(bottom, "head", 3,
                     {0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 1, 0, 0, 0, 0, 1, 0, 0, -1},
                     {0.5f, 0.5f, 0, 0, 0, 0, 1}) +
           layer("Yolo", "head", "",
                 "name: 'yolo' yolo_param { num_classes: 2 anchor: [8, 8] new_coords: true }");
  }

  /// With few colours, so that scores are often tied.
  static Image confetti(int width, int height, uint32_t seed) {
    Dice dice(seed);
    Image image = black(width, height);
    for (int i = 0; i < width * height; ++i) {
      paint(image, i % width, i / width, {32 * dice(3, 7), 16 * dice(2, 7), 64 * dice(1, 3)});
    }
    return image;
  }

  static float iou(const Detection& a, const Detection& b) {
    const float shared = std::max(0.f, std::min(a.x2, b.x2) - std::max(a.x1, b.x1)) *
                         std::max(0.f, std::min(a.y2, b.y2) - std::max(a.y1, b.y1));
    const auto area = [](const Detection& box) { return (box.x2 - box.x1) * (box.y2 - box.y1); };
    return shared / (area(a) + area(b) - shared);
  }

  static Detections candidates(const Image& image) {
    Detections boxes;
    for (int label = 0; label < 2; ++label) {
      for (int i = 0; i < image.width * image.height; ++i) {
        const auto colour = [&](int c) {
          return static_cast<float>(image.pixels[3 * i + c]) / 256;
        };
        const float score = colour(0) * (label == 0 ? colour(2) : 1 - colour(2));
        const int col = i % image.width, row = i / image.width;
        const float x = static_cast<float>(col) + 0.5f, y = static_cast<float>(row) + 0.5f;
        const float half = 16 * colour(1) * colour(1);
        if (score > 0.25f) boxes.push_back({label, score, x - half, y - half, x + half, y + half});
      }
    }
    std::ranges::stable_sort(boxes, std::greater(), &Detection::score);
    return boxes;
  }

  /// What the net must find in a square image of its own size, by the textbook's algorithm.
  static Detections greedy(const Image& image, float overlap) {
    Detections kept;
    for (const Detection& box : candidates(image)) {
      const auto suppresses = [&](const Detection& better) {
        return better.label == box.label && iou(better, box) > overlap;
      };
      if (std::ranges::none_of(kept, suppresses)) kept.push_back(box);
    }
    for (Detection& box : kept) {
      for (float* edge : {&box.x1, &box.y1, &box.x2, &box.y2}) {
        *edge = std::clamp(*edge, 0.f, static_cast<float>(image.width));
      }
    }
    return kept;
  }
};

TEST_P(Detecting, SuppressesAsTheGreedyAlgorithmDoes) {
  for (const float overlap : {0.f, 0.25f, 0.5f}) {
    Detector detector = make_detector(pixel_net(53), {.nms = overlap});
    for (uint32_t seed = 0; seed < 3; ++seed) {
      const Image image = confetti(53, 53, seed);
      ASSERT_GT(candidates(image).size(), 2500);
      EXPECT_THAT(numbers(detector.detect(image)), IsNear(numbers(greedy(image, overlap)), 1e-4f));
    }
  }
}

TEST_P(Detecting, DropsNoBoxHoweverManyThereAre) {
  Detector detector = make_detector(pixel_net(64), {.nms = 1});
  EXPECT_THAT(detector.detect(black(64, 64)), IsEmpty());
  const Image image = confetti(64, 64, 1);
  EXPECT_THAT(detector.detect(image), SizeIs(candidates(image).size()));
  EXPECT_THAT(detector.detect(black(64, 64)), IsEmpty());
}

TEST_P(Detecting, MapsBoxesBackToThePhoto) {
  // A spot that survives resizing as one pixel, or as two above one another.
  Image image = black(32, 16);
  for (const int x : {20, 21}) {
    for (const int y : {4, 5}) paint(image, x, y, {224, 64, 0});
  }
  Detector letterbox =
      make_detector(pixel_net(16), {.threshold = 0.5f, .resize = Resize::letterbox});
  EXPECT_THAT(numbers(letterbox.detect(image)), IsNear({1, 0.875f, 19, 3, 23, 7}));
  Detector stretch = make_detector(pixel_net(16), {.threshold = 0.5f});
  EXPECT_THAT(numbers(stretch.detect(image)),
              IsNear({1, 0.875f, 19, 3.5f, 23, 5.5f, 1, 0.875f, 19, 4.5f, 23, 6.5f}));
}

TEST_P(Detecting, FindsInABatchOfMixedSizesWhatItFindsInEachAlone) {
  std::vector<Image> images;
  for (const auto& [width, height] :
       {std::pair(16, 16), {41, 7}, {1, 1}, {9, 30}, {200, 151}, {16, 17}, {3, 90}}) {
    images.push_back(confetti(width, height, width));
  }
  for (const Resize resize : {Resize::stretch, Resize::letterbox}) {
    Detector alone = make_detector(pixel_net(16), {.resize = resize});
    const auto batched =
        make_detector(pixel_net(16), {.resize = resize, .batch = 3}).detect(images);
    ASSERT_THAT(batched, SizeIs(images.size()));
    for (size_t i = 0; i < images.size(); ++i) {
      EXPECT_THAT(batched[i], Not(IsEmpty()));
      EXPECT_EQ(numbers(batched[i]), numbers(alone.detect(images[i]))) << "image " << i;
    }
  }
}

TEST_P(Detecting, ServesSeveralThreadsAtOnce) {
  // Growing sizes make each thread replace its memory while the others run.
  std::vector<Image> images;
  for (int side = 8; side < 200; side += 7) images.push_back(confetti(side, side, side));
  const std::vector<Detections> expected = make_detector(pixel_net(24)).detect(images);

  Detector shared = make_detector(pixel_net(24), {.batch = 2});
  std::vector<std::jthread> threads;
  for (size_t first = 0; first < 4; ++first) {
    threads.emplace_back([&, first] {
      const std::vector<Detections> found = shared.detect(std::span(images).subspan(first));
      for (size_t i = first; i < images.size(); ++i) {
        EXPECT_EQ(numbers(found.at(i - first)), numbers(expected[i])) << "image " << i;
      }
    });
  }
}

TEST_P(Detecting, GoesToFp32IfFp16Overflows) {
  const auto times = [](float k) { return Floats{k, 0, 0, 0, k, 0, 0, 0, k}; };
  const std::string model = "detector_param { scale: 1 }\n" + input("data", {1, 3, 8, 8}) +
                            pointwise("data", "huge", 3, times(4096), {0, 0, 0}) +
                            pointwise("huge", "tame", 3, times(0x1p-20f), {0, 0, 0}) + head("tame");
  const Image image = confetti(8, 8, 1);
  EXPECT_THAT(numbers(make_detector(model).detect(image)), IsNear(numbers(greedy(image, 0.45f))));
  if (device().is_gpu()) {
    EXPECT_ERROR(make_detector(model, {.precision = Precision::fp16}).detect(image), "not finite");
  }
}

TEST_P(Detecting, SaysWhatIsWrong) {
  EXPECT_ERROR(make_detector(input("data", {1, 3, 8, 8})), "the net is no detector");
  EXPECT_ERROR(make_detector(pixel_net(8), {.threshold = 25}), "must be between 0 and 1");
  io::write_file("names.txt", "cat\ndog\nfox\n");
  EXPECT_ERROR(make_detector(pixel_net(8), {.names = "names.txt"}),
               "names.txt: there are 3 class names for the net's 2 classes");
  EXPECT_ERROR(make_detector(pixel_net(8)).detect(Image{2, 2, 3}), "a detector takes RGB images");
}

DOPPIO_TEST_ON(Detecting, each_device());

}  // namespace
}  // namespace doppio
