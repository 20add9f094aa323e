
#include "doppio/detector.hpp"
#include "net/one_layer.hpp"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::FloatNear;
using testing::SizeIs;

/// The first two priors overlap by 0.6, and the third is apart.
const io::Array kPriors{{1, 2, 12},
                        {0,    0,    0.4f, 0.5f, 0.1f, 0,    0.5f, 0.5f, 0.6f, 0.6f, 1,    1,  //
                         0.1f, 0.1f, 0.2f, 0.2f, 0.1f, 0.1f, 0.2f, 0.2f, 0.1f, 0.1f, 0.2f, 0.2f}};
/// For each prior: the background and two classes.
const io::Array kScores{{1, 9}, {1, 0.5f, 0, 1, 0.6f, 0.3f, 1, 0.4f, 0.9f}};

class BoxLayer : public OneLayer {
 protected:
  static std::string ssd(const std::string& settings) {
    return "detection_output_param { num_classes: 3 confidence_threshold: 0.1 " + settings + " }";
  }

  /// The classes and scores of the detections.
  static Floats survivors(const std::string& settings) {
    const Floats rows =
        run("DetectionOutput", ssd(settings), {{{1, 12}, Floats(12)}, kScores, kPriors}).values;
    Floats found;
    for (size_t row = 0; row < rows.size(); row += 7)
      found.insert(found.end(), {rows[row + 1], rows[row + 2]});
    return found;
  }

  /// The box that `deltas` make of the third prior.
  static Floats third_box(const std::string& settings, const Floats& deltas) {
    io::Array offsets{{1, 12}, Floats(8)};
    offsets.values.insert(offsets.values.end(), deltas.begin(), deltas.end());
    const Floats row =
        run("DetectionOutput", ssd("keep_top_k: 1 " + settings), {offsets, kScores, kPriors})
            .values;
    return {row.begin() + 3, row.end()};
  }

  /// Three cells in a row, 8 pixels apart, each with an anchor of 16x16, on an image of 30x40.
  static Net proposals(const std::string& settings, const Floats& deltas = Floats(12)) {
    return with_inputs("Proposal",
                       "proposal_param { ratio: 1 scale: 1 feat_stride: 8 " + settings + " }",
                       {{{1, 2, 1, 3}, {0, 0, 0, 0.7f, 0.9f, 0.8f}},
                        {{1, 4, 1, 3}, deltas},
                        {{1, 3}, {40, 30, 1}}},
                       "y scores");
  }
};

TEST_P(BoxLayer, PriorBoxListsTheSquaresAndThenTheRatios) {
  Floats expected{0.4f, 0.3f, 0.6f, 0.7f, 0.35f, 0.2f, 0.65f, 0.8f,
                  0.3f, 0.4f, 0.7f, 0.6f, 0.45f, 0.1f, 0.55f, 0.9f};
  for (int i = 0; i < 4; ++i) expected.insert(expected.end(), {0.1f, 0.1f, 0.2f, 0.2f});
  EXPECT_THAT(run("PriorBox",
                  "prior_box_param { min_size: 4 max_size: 9 aspect_ratio: [4, 0.25, 1] "
                  "variance: [0.1, 0.1, 0.2, 0.2] }",
                  {counting({2, 1, 1, 1}), counting({2, 1, 10, 20})}),
              Is({1, 2, 16}, expected));
}

TEST_P(BoxLayer, PriorBoxTakesItsOwnStepOffsetAndImageSize) {
  EXPECT_THAT(
      run("PriorBox", "prior_box_param { min_size: 4 step: 5 offset: 0 img_size: 10 clip: true }",
          {counting({1, 1, 1, 2}), counting({1, 1, 3, 3})}),
      Is({1, 2, 8},
         {0, 0, 0.2f, 0.2f, 0.3f, 0, 0.7f, 0.2f, 0.1f, 0.1f, 0.1f, 0.1f, 0.1f, 0.1f, 0.1f, 0.1f}));
}

TEST_P(BoxLayer, DetectionOutputSuppressesWithinAClassAndListsByClass) {
  EXPECT_THAT(survivors(""), IsNear({1, 0.6f, 1, 0.4f, 2, 0.9f, 2, 0.3f}));
  EXPECT_THAT(survivors("nms_param { nms_threshold: 0.7 }"),
              IsNear({1, 0.6f, 1, 0.5f, 1, 0.4f, 2, 0.9f, 2, 0.3f}));
  EXPECT_THAT(survivors("nms_param { nms_threshold: 0.7 eta: 0.8 }"), IsNear(survivors("")));
}

TEST_P(BoxLayer, DetectionOutputLimitsCandidatesAndResults) {
  EXPECT_THAT(survivors("nms_param { top_k: 2 }"), IsNear({1, 0.6f, 2, 0.9f, 2, 0.3f}));
  EXPECT_THAT(survivors("keep_top_k: 2"), IsNear({1, 0.6f, 2, 0.9f}));
  EXPECT_THAT(survivors("keep_top_k: 1 background_label_id: -1"), IsNear({0, 1}));
}

TEST_P(BoxLayer, DetectionOutputDecodesEachCodeType) {
  EXPECT_THAT(third_box("", {1, 0, 0, -1}), IsNear({0.7f, 0.6f, 1, 0.8f}));
  EXPECT_THAT(third_box("code_type: CORNER_SIZE", {1, 0, 0, -1}), IsNear({0.64f, 0.6f, 1, 0.92f}));
  EXPECT_THAT(third_box("code_type: CENTER_SIZE", {1, 0, 0, 5 * kLn2}),
              IsNear({0.64f, 0.4f, 1.04f, 1.2f}));
  EXPECT_THAT(third_box("code_type: CENTER_SIZE variance_encoded_in_target: true clip: true",
                        {0.1f, 0, 0, kLn2}),
              IsNear({0.64f, 0.4f, 1, 1}));
}

TEST_P(BoxLayer, DetectionOutputMayHaveOffsetsForEachClass) {
  io::Array offsets{{1, 36}, Floats(36)};
  offsets.values[32] = 1;
  EXPECT_THAT(run("DetectionOutput", ssd("keep_top_k: 1 share_location: false"),
                  {offsets, kScores, kPriors}),
              Is({1, 1, 1, 7}, {0, 2, 0.9f, 0.7f, 0.6f, 1, 1}));
}

TEST_P(BoxLayer, DetectionOutputHasAsManyRowsAsEachPassFinds) {
  Net net = with_inputs("DetectionOutput", ssd(""),
                        {{{2, 12}, Floats(24)}, {{2, 9}, Floats(18)}, kPriors});
  EXPECT_THAT(forward(net),
              Is({1, 1, 2, 7}, {0, -1, -1, -1, -1, -1, -1, 1, -1, -1, -1, -1, -1, -1}));
  net.input("x1").mutable_data()[17] = 0.5f;
  EXPECT_THAT(forward(net), Is({1, 1, 1, 7}, {1, 2, 0.5f, 0.6f, 0.6f, 1, 1}));
}

TEST_P(BoxLayer, AShapeThatDependsOnDataReachesTheLayersAroundIt) {
  Net net = make_net("force_backward: true\n" + input("x", {3, 1}) + input("flags", {3}) +
                     layer("Power", "x", "square", "power_param { power: 2 }") +
                     layer("Filter", "square flags", "chosen") +
                     layer("Reduction", "chosen", "total", "loss_weight: 1") +
                     layer("Reduction", "square", "all", "loss_weight: 10"));
  set_data(net.input("x"), {1, 2, 3});
  for (const Floats& flags : {Floats{1, 0, 0}, Floats{0, 0, 1}, Floats{1, 1, 0}}) {
    set_data(net.input("flags"), flags);
    EXPECT_FLOAT_EQ(net.forward(), 140 + flags[0] + 4 * flags[1] + 9 * flags[2]);
    net.backward();
    EXPECT_THAT(diff_of(net.input("x")),
                IsNear({20 + 2 * flags[0], 40 + 4 * flags[1], 60 + 6 * flags[2]}));
  }
}

TEST_P(BoxLayer, ProposalGivesClippedBoxesBestFirst) {
  Net net = proposals("min_size: 4");
  EXPECT_THAT(forward(net), Is({3, 5}, {0, 8, 0, 24, 16, 0, 16, 0, 29, 16, 0, 0, 0, 16, 16}));
  EXPECT_THAT(top(net, "scores"), Is({3, 1}, {0.9f, 0.8f, 0.7f}));
}

TEST_P(BoxLayer, ProposalMovesItsAnchors) {
  Net net = proposals("post_nms_topn: 1", {0, -0.25f, 0, 0, 1, 0, 0, 0, 0, 0, kLn2, 0});
  EXPECT_THAT(forward(net), Is({1, 5}, {0, 4, 8, 20, 39}));
}

TEST_P(BoxLayer, ProposalCountsTheLastPixelInSizesAndOverlaps) {
  const auto scores = [](const std::string& settings) {
    Net net = proposals(settings);
    net.forward();
    return top(net, "scores").values;
  };
  EXPECT_THAT(scores("min_size: 14"), IsNear({0.9f, 0.8f, 0.7f}));
  EXPECT_THAT(scores("min_size: 15"), IsNear({0.9f, 0.7f}));
  EXPECT_THAT(scores("min_size: 15 nms_thresh: 0.35"), IsNear({0.9f}));
  EXPECT_THAT(scores("min_size: 4 pre_nms_topn: 2"), IsNear({0.9f, 0.8f}));
  EXPECT_THAT(scores("min_size: 18"), SizeIs(0));
}

TEST_P(BoxLayer, RoiPoolingTakesTheMaximumOfEachBinAndZeroOffTheMap) {
  const std::string settings = "roi_pooling_param { pooled_h: 1 pooled_w: 2 spatial_scale: 0.5 }";
  const io::Array regions{{3, 5}, {0, 0, 0, 4, 2, 1, 2, 0, 2, 0, 0, 6, 0, 12, 0}};
  EXPECT_THAT(run("ROIPooling", settings, {counting({2, 1, 3, 4}), regions}),
              Is({3, 1, 1, 2}, {5, 6, 13, 13, 3, 0}));
  EXPECT_ERROR(run("ROIPooling", settings, {counting({1, 1, 3, 4}), regions}),
               "the image index 1 is outside the range 0 to 0");
}

TEST_P(BoxLayer, RoiAlignAveragesBilinearSamples) {
  // On a ramp, that is the value at the bin's centre.
  for (const int ratio : {0, 2}) {
    EXPECT_THAT(run("ROIAlign",
                    text("roi_align_param { pooled_h: 1 pooled_w: 2 sampling_ratio: ", ratio, " }"),
                    {counting({1, 1, 3, 4}), {{1, 5}, {0, 0.5f, 0, 2.5f, 1.5f}}}),
                Is({1, 1, 1, 2}, {4, 5}));
  }
}

TEST_P(BoxLayer, PoolingOverRegionsPassesItsGradientBack) {
  // Both are linear around `x`, so dy . y equals dx . x.
  Dice dice;
  const io::Array x{{2, 3, 4, 5}, dice.uniform(120)};
  const io::Array regions{{3, 5}, {0, 1, 1, 7, 5, 1, -3, 2.5f, 4, 12, 0, 2, 0, 3, 6}};
  const auto dot = [](const Blob& blob) {
    return std::inner_product(blob.data().begin(), blob.data().end(), blob.diff().begin(), 0.0);
  };
  for (const auto& [type, field] :
       {std::pair{"ROIPooling", "roi_pooling_param"}, {"ROIAlign", "roi_align_param"}}) {
    Net net = with_inputs(type, text(field, " { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }"),
                          {x, regions});
    net.forward();
    std::ranges::copy(dice.uniform(net.blob("y").count()), net.blob("y").mutable_diff().begin());
    net.backward();
    EXPECT_NEAR(dot(net.input("x0")), dot(net.blob("y")), 1e-4) << type;
  }
}

DOPPIO_TEST_ON(BoxLayer, each_device());

class Ssd : public BoxLayer {
 protected:
  static std::string fixed(const std::string& name, const io::Array& array) {
    return layer("Parameter", "", name,
                 text("parameter_param { ", spelled(array.shape), " }",
                      inline_blob(array.shape, array.values)));
  }

  static Detector detector(const std::string& scores, const std::string& settings,
                           DetectorOptions how) {
    how.model = "ssd.prototxt";
    how.device = device();
    how.precision = Precision::fp32;
    io::write_file(how.model,
                   input("data", {1, 3, 1, 3}) + fixed("offsets", {{1, 12}, Floats(12)}) + scores +
                       fixed("priors", kPriors) +
                       layer("DetectionOutput", "offsets scores priors", "y", ssd(settings)));
    return Detector(how);
  }

  static Detections detect(const std::string& settings, const DetectorOptions& how = {}) {
    return detector(fixed("scores", kScores), settings, how)
        .detect({10, 20, 3, std::vector<uint8_t>(600)});
  }
};

TEST_P(Ssd, GivesBoxesInPixelsWithoutTheBackground) {
  const auto near = [](float value) { return FloatNear(value, 1e-4f); };
  EXPECT_THAT(detect("", {.threshold = 0.5f}),
              ElementsAre(FieldsAre(2, 0.9f, near(6), near(12), near(10), near(20)),
                          FieldsAre(1, 0.6f, near(1), near(0), near(5), near(10))));
}

TEST_P(Ssd, FollowsItsOwnLimitsUnlessTheOverlapIsGiven) {
  EXPECT_THAT(detect("nms_param { nms_threshold: 0.7 }"), SizeIs(5));
  EXPECT_THAT(detect("nms_param { nms_threshold: 0.7 }", {.nms = 0.5f}), SizeIs(4));
  EXPECT_THAT(detect("keep_top_k: 3"), SizeIs(3));
}

TEST_P(Ssd, TakesItsPreprocessingFromTheOptions) {
  // Each prior's scores are the channels of one pixel.
  const std::string pixels =
      layer("Permute", "data", "scores", "permute_param { order: [0, 2, 3, 1] }");
  const Image image{3, 1, 3, {0, 0, 0, 0, 0, 0, 200, 0, 30}};
  const auto best = [&](const DetectorOptions& how) {
    return detector(pixels, "", how).detect(image).at(0).score;
  };
  EXPECT_FLOAT_EQ(best({}), 30);
  EXPECT_FLOAT_EQ(best({.mean = {0, 0, 100}, .scale = 0.005f, .bgr = true}), 0.5f);
  EXPECT_ERROR(best({.mean = {1, 2}}), "there are 2 mean values for 3 channels");
}

TEST_P(Ssd, NamesMayLeaveOutTheBackground) {
  io::write_file("names", "cat\ndog\n");
  EXPECT_THAT(detector(fixed("scores", kScores), "", {.names = "names"}).class_names(),
              ElementsAre("background", "cat", "dog"));
}

DOPPIO_TEST_ON(Ssd, each_device());

}  // namespace
}  // namespace doppio
