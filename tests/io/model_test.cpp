#include "io/model.hpp"

#include "io/messages.hpp"
#include "io/solver_files.hpp"
#include "io/support.hpp"

namespace doppio::io {
namespace {

using testing::ElementsAre;

/// Matches a message that equals the one written in `expected`.
MATCHER_P(Is, expected, "") {
  std::remove_cvref_t<decltype(arg)> wanted;
  parse_text_message(expected, "expected", wanted);
  *result_listener << "\n" << arg.DebugString();
  return arg.SerializeAsString() == wanted.SerializeAsString();
}

proto::NetParameter prototxt(const std::string& content) {
  return parse_model(content, "net.prototxt").net;
}

TEST(Prototxt, KnowsTheLineOfEachLayer) {
  const Model model = parse_model("input: 'x'\nlayer { name: 'a' }\n\nlayer {\n}", "net.prototxt");
  EXPECT_THAT(model.places, ElementsAre("net.prototxt", "net.prototxt:2", "net.prototxt:4"));
}

TEST(Prototxt, SuggestsAFieldForATypo) {
  EXPECT_ERROR(
      prototxt("layer {\n pooling_param { stirde: 2 } }"),
      R"(net.prototxt:2: PoolingParameter has no field "stirde"; the nearest is "stride")");
}

TEST(Prototxt, RefusesContradictoryOldForms) {
  EXPECT_ERROR(prototxt("layer {} layers {}"), "mixes");
  EXPECT_ERROR(prototxt("input: 'x' input_dim: 1"), "needs 4 for each");
  EXPECT_ERROR(prototxt("layers { layer { type: 'relu' stride: 2 } }"), "no field \"stride\"");
}

TEST(Prototxt, RefusesAFileWithoutLayers) {
  EXPECT_ERROR(prototxt(""), "net.prototxt: has no layers");
}

TEST(Prototxt, LimitsTheNumberOfLayers) {
  std::string content;
  for (int i = 0; i <= 100'000; ++i) content += "layer{}";
  EXPECT_ERROR(prototxt(content), "has 100001 layers");
  EXPECT_ERROR(prototxt(std::string(1'000'001, '{')), "has 1000001 blocks");
  content = "[net]\n";
  for (int i = 0; i <= 100'000; ++i) content += "[dropout]\n";
  EXPECT_ERROR(parse_model(content, "net.cfg"), "has more than 100000 layers");
}

TEST(Upgrade, TurnsInputFieldsIntoTheFirstLayer) {
  EXPECT_THAT(prototxt("layer { name: 'a' } input: ['x', 'y'] input_dim: [1, 2, 3, 4, 5, 6, 7, 8]"),
              Is(R"(layer { name: "input" type: "Input" top: ["x", "y"]
                            input_param { shape { dim: [1, 2, 3, 4] } shape { dim: [5, 6, 7, 8] } } }
                    layer { name: "a" })"));
}

TEST(Upgrade, RespellsV1Layers) {
  EXPECT_THAT(prototxt(R"(
      layers { type: IMAGE_DATA image_data_param { source: "list" scale: 0.1 mirror: true }
               include { phase: TEST } }
      layers { type: INNER_PRODUCT bottom: "é" param: "w" blobs_lr: [1, 2] weight_decay: 0.5
               inner_product_param { num_output: 3 } }
      layers { type: SOFTMAX_LOSS loss_weight: 2 })"),
              Is(R"(
      layer { type: "ImageData" image_data_param { source: "list" }
              transform_param { scale: 0.1 mirror: true } include { phase: TEST } }
      layer { type: "InnerProduct" bottom: "é" inner_product_param { num_output: 3 }
              param { name: "w" lr_mult: 1 decay_mult: 0.5 } param { lr_mult: 2 } }
      layer { type: "SoftmaxWithLoss" loss_weight: 2 })"));
}

TEST(Upgrade, RespellsV0LayersAndFoldsTheirPadding) {
  EXPECT_THAT(prototxt(R"(
      layers { layer { type: "data" source: "db" batchsize: 4 cropsize: 8 } top: "x" }
      layers { layer { type: "padding" pad: 2 } bottom: "x" top: "padded" }
      layers { layer { name: "c" type: "conv" kernelsize: 5 blobs_lr: 2 weight_filler { std: 3 } }
               bottom: "padded" }
      layers { layer { type: "pool" pool: AVE stride: 2 } })"),
              Is(R"(
      layer { type: "Data" top: "x" data_param { source: "db" batch_size: 4 }
              transform_param { crop_size: 8 } }
      layer { name: "c" type: "Convolution" bottom: "x" param { lr_mult: 2 }
              convolution_param { kernel_size: 5 pad: 2 weight_filler { std: 3 } } }
      layer { type: "Pooling" pooling_param { pool: AVE stride: 2 } })"));
}

TEST(Upgrade, FreezesBatchNormStatistics) {
  const auto net = prototxt("layer { type: 'BatchNorm' param {} param {} param { lr_mult: 1 } }");
  EXPECT_THAT(net.layer(0).param(), testing::Each(Is("lr_mult: 0 decay_mult: 0")));
}

using SolverFiles = InFolder;

TEST_F(SolverFiles, TheOldEnumBecomesAType) {
  write_file("old", "solver_type: RMSPROP");
  write_file("both", "solver_type: ADAM type: 'SGD'");
  EXPECT_THAT(read_solver("old"), Is("type: 'RMSProp'"));
  EXPECT_ERROR(read_solver("both"), "both: has both solver_type and type");
}

TEST_F(SolverFiles, StatesSurviveBothFormats) {
  SolverState state{40, 2, "net_iter_40.caffemodel", {{{}, {7}}}};
  for (int i = 0; i < 11; ++i) state.history.push_back({{1, 2}, {0.5, static_cast<float>(i)}});
  state.progress.emplace().set_seed(UINT64_MAX);
  for (const char* path : {"a.solverstate", "a.solverstate.h5"}) {
    write_solver_state(path, state);
    const SolverState read = read_solver_state(path);
    EXPECT_EQ(std::tie(read.iter, read.current_step, read.learned_net, read.history),
              std::tie(state.iter, state.current_step, state.learned_net, state.history));
    EXPECT_EQ(read.progress.value().seed(), UINT64_MAX);
    cut_in_half(path);
    EXPECT_ERROR(read_solver_state(path), "is cut short");
  }
}

/// Words become lines, after a [net] section of four lines for 4 channels of 8x8.
Model cfg(std::string words) {
  words = "[net] channels=4 height=8 width=8 " + words;
  std::ranges::replace(words, ' ', '\n');
  return parse_model(words, "net.cfg");
}

/// Each layer after the input, as "Type bottoms > tops".
std::vector<std::string> wiring(const Model& model) {
  std::vector<std::string> layers;
  for (int i = 1; i < model.net.layer_size(); ++i) {
    const proto::LayerParameter& layer = model.net.layer(i);
    std::string line = layer.type();
    for (const std::string& bottom : layer.bottom()) line += " " + bottom;
    line += " >";
    for (const std::string& top : layer.top()) line += " " + top;
    layers.push_back(line);
  }
  return layers;
}

TEST(Cfg, AConvolutionBecomesUpToFourLayers) {
  const Model model =
      cfg("[convolutional] batch_normalize=1 filters=6 size=3 stride=2 pad=1 activation=leaky");
  EXPECT_THAT(wiring(model), ElementsAre("Convolution data > conv_0", "BatchNorm conv_0 > conv_0",
                                         "Scale conv_0 > conv_0", "ReLU conv_0 > conv_0"));
  EXPECT_THAT(model.net.layer(0).input_param(), Is("shape { dim: [1, 4, 8, 8] }"));
  EXPECT_THAT(model.net.layer(1).convolution_param(),
              Is(R"(num_output: 6 bias_term: false kernel_size: 3 stride: 2 pad: 1
                    weight_filler { type: "msra" })"));
  EXPECT_THAT(model.net.layer(4).relu_param(), Is("negative_slope: 0.1"));
  EXPECT_EQ(model.places[4], "net.cfg:5");
}

TEST(Cfg, PoolingLeavesPlainCaffeOnlyWhereItMust) {
  const auto pooling = [](const std::string& options) {
    return cfg("[maxpool] " + options).net.layer(1).pooling_param();
  };
  EXPECT_THAT(pooling("size=2 stride=2"), Is("pool: MAX kernel_size: 2 stride: 2"));
  EXPECT_THAT(pooling("size=5 stride=1"), Is("pool: MAX kernel_size: 5 stride: 1 pad: 2"));
  EXPECT_THAT(pooling("size=2 stride=1"),
              Is("pool: MAX kernel_size: 2 stride: 1 round_mode: FLOOR pad_end: 1"));
  EXPECT_THAT(pooling("size=3 stride=2"),
              Is("pool: MAX kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR"));
}

TEST(Cfg, ARouteTakesAGroupAndSilencesTheRest) {
  EXPECT_THAT(wiring(cfg("[maxpool] [route] layers=-1 groups=2 group_id=1 [route] layers=-1,0")),
              ElementsAre("Pooling data > pool_0", "Slice pool_0 > slice_1_from_0 slice_1_from_2",
                          "Concat slice_1_from_2 pool_0 > concat_2", "Silence slice_1_from_0 >"));
}

TEST(Cfg, AShortcutAddsTheChannelsThatBothHave) {
  EXPECT_THAT(
      wiring(cfg("[conv] filters=6 activation=linear [shortcut] from=-2")),
      ElementsAre("Convolution data > conv_0", "Slice conv_0 > slice_1_from_0 slice_1_from_4",
                  "Eltwise slice_1_from_0 data > shortcut_1",
                  "Concat shortcut_1 slice_1_from_4 > concat_1"));
  EXPECT_THAT(
      wiring(cfg("[conv] filters=3 activation=linear [shortcut] from=-2")),
      ElementsAre("Convolution data > conv_0", "Slice data > slice_1_from_0 slice_1_from_3",
                  "Eltwise conv_0 slice_1_from_0 > shortcut_1", "Silence slice_1_from_3 >"));
}

TEST(Cfg, AShortcutSamplesAMapThatIsAMultipleOfItsSize) {
  const Model model = cfg("[maxpool] stride=2 [shortcut] from=-2");
  EXPECT_THAT(wiring(model), ElementsAre("Pooling data > pool_0", "Pooling data > sample_1",
                                         "Eltwise pool_0 sample_1 > shortcut_1"));
  EXPECT_THAT(model.net.layer(2).pooling_param(), Is("kernel_size: 1 stride: 2 round_mode: FLOOR"));
  EXPECT_ERROR(cfg("[maxpool] stride=3 [shortcut] from=-2"), "they must be equal");
}

TEST(Cfg, ChannelsAreScaledPerImage) {
  const Model model = cfg("[maxpool] [avgpool] [scale_channels] from=0");
  EXPECT_EQ(wiring(model).back(), "Scale pool_0 factors_2 > scale_channels_2");
  EXPECT_THAT(model.net.layer(4).scale_param(), Is("axis: 0"));
}

TEST(Cfg, HeadsKeepTheirOwnAnchors) {
  const Model yolo = cfg(
      "letter_box=1 [yolo] mask=2,0 anchors=1,2,3,4,5,6, num=3 classes=7 scale_x_y=2 new_coords=1 "
      "jitter=.3");
  EXPECT_THAT(wiring(yolo), ElementsAre("Yolo data >"));
  EXPECT_THAT(yolo.net.layer(1).yolo_param(),
              Is("num_classes: 7 anchor: [5, 6, 1, 2] scale_x_y: 2 new_coords: true"));
  EXPECT_THAT(yolo.net.detector_param(), Is("resize: LETTERBOX"));
  EXPECT_THAT(cfg("[region] anchors=1.5,2,3,4 num=2 softmax=1").net.layer(1).yolo_param(),
              Is("num_classes: 20 anchor: [1.5, 2, 3, 4] anchor_unit: CELLS softmax: true"));
}

TEST(Cfg, IsRecognisedAndReadHoweverUntidy) {
  const Model model = parse_model(
      "# note\n[net] \r\nchannels = 4 # four\r\n; more\r\n\theight=8\nwidth=8\nwidth=9", "net.txt");
  EXPECT_EQ(model.net.DebugString(), cfg("").net.DebugString());
}

TEST(Cfg, RefusesWhatWouldChangeResults) {
  EXPECT_ERROR(cfg("[conv] antialiasing=1"),
               "net.cfg:5: [conv]: antialiasing=1 is misspelt or not");
  EXPECT_ERROR(cfg("[conv] activation=hardtan"), "\"hardtan\" is not supported");
  EXPECT_ERROR(cfg("[upsample] scale=2"), "only scale=1");
  EXPECT_ERROR(cfg("[maxpol]"), "the nearest that is: [maxpool]");
  EXPECT_NO_THROW(cfg("[conv] antialiasing=0 stopbackward=1"));
}

TEST(Cfg, ExplainsMistakes) {
  EXPECT_ERROR(cfg("[conv] size=three"), "size: expected a whole number, found \"three\"");
  EXPECT_ERROR(cfg("[conv] stride=0"), "stride (0) must be between 1 and");
  EXPECT_ERROR(cfg("[conv] filters"), "net.cfg:6: expected [section] or key=value");
  EXPECT_ERROR(cfg("[route] layers=3"), "refers to layer 3");
  EXPECT_ERROR(cfg("[maxpool] stride=2 [route] layers=-1,-2"), "pool_0 is 4x4 but data is 8x8");
  EXPECT_ERROR(cfg("[yolo] mask=1 anchors=1,2"), "needs anchor 1");
  EXPECT_ERROR(cfg("[yolo] anchors=1,2 [conv]"), "is a detection head");
  EXPECT_ERROR(parse_model("[conv]", "net.cfg"), "must start with [net]");
}

}  // namespace
}  // namespace doppio::io
