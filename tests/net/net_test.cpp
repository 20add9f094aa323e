#include <numeric>
#include <thread>

#include "doppio/layer.hpp"
#include "net/network.hpp"
#include "net/support.hpp"

namespace doppio {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::Each;
using testing::ElementsAre;
using testing::FloatEq;
using testing::Ge;
using testing::Le;

/// Expects independent draws with this mean and deviation, within five standard errors.
void expect_moments(const Floats& draws, double mean, double deviation) {
  const auto count = static_cast<double>(draws.size());
  double total = 0, squares = 0, neighbours = 0, previous = 0;
  for (const float draw : draws) {
    const double standard = (draw - mean) / deviation;
    total += standard;
    squares += standard * standard;
    neighbours += standard * std::exchange(previous, standard);
  }
  const double margin = 5 / std::sqrt(count);
  EXPECT_NEAR(total / count, 0, margin);
  EXPECT_NEAR(std::sqrt(squares / count), 1, margin);
  EXPECT_NEAR(neighbours / count, 0, margin);
}

double share_of(const Floats& draws, float value) {
  return static_cast<double>(std::ranges::count(draws, value)) / static_cast<double>(draws.size());
}

Floats output_for(Net& net, const Floats& x) {
  set_data(net.input("x"), x);
  net.forward();
  return data_of(net.blob("y"));
}

class Randomness : public OnTarget {
 protected:
  /// 40 filters of 25x5x5, so that the fan-in is 625 and the fan-out 1000.
  static Floats filled_weights(const std::string& filler) {
    Net net = make_net(input("x", {1, 25, 5, 5}) +
                       layer("Convolution", "x", "y",
                             text("convolution_param { num_output: 40 kernel_size: 5 ",
                                  "weight_filler { ", filler, " } }")));
    return data_of(net.params("y")[0]);
  }

  static Floats dummy_data(const std::string& filler) {
    Net net = make_net(layer(
        "DummyData", "", "y",
        text("dummy_data_param { ", spelled({40, 25, 5, 5}), " data_filler { ", filler, " } }")));
    net.forward();
    return data_of(net.blob("y"));
  }
};

TEST_P(Randomness, FillersHaveTheirDistributions) {
  for (const auto draw : {filled_weights, dummy_data}) {
    EXPECT_THAT(draw("type: 'constant' value: 2.5"), Each(2.5f));
    const Floats uniform = draw("type: 'uniform' min: -1 max: 5");
    EXPECT_THAT(uniform, Each(AllOf(Ge(-1), Le(5))));
    expect_moments(uniform, 2, std::sqrt(3.0));
    expect_moments(draw("type: 'gaussian' mean: 3 std: 0.5"), 3, 0.5);
    EXPECT_NEAR(share_of(draw("type: 'gaussian' sparse: 10"), 0), 0.75, 0.015);
    expect_moments(draw("type: 'xavier'"), 0, std::sqrt(1 / 625.0));
    expect_moments(draw("type: 'xavier' variance_norm: FAN_OUT"), 0, std::sqrt(1 / 1000.0));
    expect_moments(draw("type: 'msra'"), 0, std::sqrt(2 / 625.0));
    expect_moments(draw("type: 'msra' variance_norm: AVERAGE"), 0, std::sqrt(2 / 812.5));

    const Floats ball = draw("type: 'positive_unitball'");
    expect_moments(ball, 1 / 625.0, 1 / 625.0 / std::sqrt(3.0));
    EXPECT_NEAR(std::accumulate(ball.end() - 625, ball.end(), 0.0), 1, 1e-5);
    const Floats tent = draw("type: 'bilinear'");
    EXPECT_THAT(Floats(&tent[10], &tent[15]), IsNear({1 / 3.f, 2 / 3.f, 1, 2 / 3.f, 1 / 3.f}));
  }
}

TEST_P(Randomness, DropoutKeepsItsShareAndTheMean) {
  const std::string prototxt =
      input("x", {10, 2501}) + layer("Dropout", "x", "y", "dropout_param { dropout_ratio: 0.2 }");
  const Floats ones(25010, 1);
  Net training = make_net(prototxt, options(Phase::train)), inference = make_net(prototxt);
  Floats previous;
  for (int pass = 0; pass < 4; ++pass) {
    const Floats y = output_for(training, ones);
    EXPECT_THAT(y, Each(AnyOf(0.f, FloatEq(1.25f))));
    expect_moments(y, 1, 0.5);
    EXPECT_NE(y, std::exchange(previous, y));
  }
  EXPECT_EQ(output_for(inference, ones), ones);
}

TEST_P(Randomness, StochasticPoolingDrawsInProportionToTheValues) {
  const std::string prototxt =
      input("x", {100, 100, 2, 2}) +
      layer("Pooling", "x", "y", "pooling_param { pool: STOCHASTIC kernel_size: 2 }");
  Floats x;
  while (x.size() < 40000) x.insert(x.end(), {1, 0, 3, 4});
  Net training = make_net(prototxt, options(Phase::train)), inference = make_net(prototxt);
  const Floats y = output_for(training, x);
  for (const float value : {0.f, 1.f, 3.f, 4.f}) EXPECT_NEAR(share_of(y, value), value / 8, 0.02);
  EXPECT_THAT(output_for(inference, x), Each(FloatEq(26.f / 8)));
}

TEST_P(Randomness, DependsOnTheSeedAndNotOnTheDevice) {
  const std::string prototxt =
      layer("DummyData", "", "x",
            text("dummy_data_param { ", spelled({3, 5, 7, 7}),
                 " data_filler { type: 'gaussian' } }")) +
      layer("Convolution", "x", "a",
            "convolution_param { num_output: 3 kernel_size: 1 weight_filler { type: 'msra' } }") +
      layer("Dropout", "a", "b") + layer("AbsVal", "b", "c") +
      layer("Pooling", "c", "y", "pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 }");
  Net net = make_net(prototxt, options(Phase::train));
  Net same = make_net(prototxt, {.phase = Phase::train, .seed = 1, .optimize = false});
  Net other = make_net(prototxt, {.phase = Phase::train, .seed = 2});
  for (int pass = 0; pass < 4; ++pass) {
    for (Net* each : {&net, &same, &other}) each->forward();
    EXPECT_THAT(data_of(net.blob("y")), IsNear(data_of(same.blob("y")), 1e-4f));
    EXPECT_NE(data_of(net.blob("y")), data_of(other.blob("y")));
  }
}

DOPPIO_TEST_ON(Randomness, each_device());

/// Small whole numbers are exact in every precision.
class FusedNet : public OnTarget {
 protected:
  /// y = max(0, 3 * (2 * x) - 6), as one convolution.
  static Net folded() {
    return make_net(
        input("x", {1, 1, 2, 2}) +
        layer("Convolution", "x", "doubled",
              "convolution_param { num_output: 1 kernel_size: 1 bias_term: false }" +
                  inline_blob({1, 1, 1, 1}, {2})) +
        layer("Scale", "doubled", "scaled",
              "scale_param { bias_term: true }" + inline_blob({1}, {3}) + inline_blob({1}, {-6})) +
        layer("ReLU", "scaled", "y"));
  }
};

TEST_P(FusedNet, SeesWeightsEditedAfterFolding) {
  Net net = folded();
  for (int pass = 0; pass < 3; ++pass) {
    EXPECT_THAT(output_for(net, {0, 1, 2, 3}), ElementsAre(0, 0, 6, 12));
  }
  set_data(net.params("scaled")[0], {4});
  EXPECT_THAT(output_for(net, {0, 1, 2, 3}), ElementsAre(0, 2, 10, 18));
  set_data(net.params("doubled")[0], {-1});
  EXPECT_THAT(output_for(net, {0, -1, -2, -3}), ElementsAre(0, 0, 2, 6));
}

TEST_P(FusedNet, ShowsHiddenBlobsFromThenOn) {
  Net net = folded();
  output_for(net, {0, 1, 2, 3});
  EXPECT_THAT(data_of(net.blob("doubled")), ElementsAre(0, 2, 4, 6));
  EXPECT_THAT(data_of(net.blob("scaled")), ElementsAre(-6, 0, 6, 12));
  EXPECT_THAT(output_for(net, {4, 3, 2, 1}), ElementsAre(18, 12, 6, 0));
  EXPECT_THAT(data_of(net.blob("doubled")), ElementsAre(8, 6, 4, 2));
}

TEST_P(FusedNet, ShowsTheLastPassAfterItsInputWasEdited) {
  Net net = folded();
  output_for(net, {0, 0, 2, 3});
  std::ranges::fill(net.blob("y").mutable_diff(), 1.f);
  net.backward();
  set_data(net.input("x"), {9, 9, 0, 0});
  EXPECT_THAT(data_of(net.blob("doubled")), ElementsAre(0, 0, 4, 6));
  EXPECT_THAT(diff_of(net.blob("doubled")), ElementsAre(0, 0, 3, 3));
}

TEST_P(FusedNet, RunsARangeOfItsLayers) {
  Net net = folded();
  set_data(net.blob("doubled"), {1, 3, 4, 5});
  net.forward("scaled", "y");
  EXPECT_THAT(data_of(net.blob("y")), ElementsAre(0, 3, 6, 9));
  std::ranges::fill(net.blob("scaled").mutable_diff(), 2.f);
  net.backward("scaled", "scaled");
  EXPECT_THAT(diff_of(net.blob("doubled")), Each(6));
  EXPECT_THAT(diff_of(net.params("doubled")[0]), ElementsAre(0));
}

TEST_P(FusedNet, FollowsTheShapeOfItsInput) {
  Net net = folded();
  for (const Shape& shape : {Shape{1, 1, 2, 2}, {1, 1, 1, 4}, {3, 1, 5, 7}, {1, 1, 2, 2}}) {
    net.input("x").reshape(shape);
    for (const float x : {2.f, 3.f, 4.f}) {
      EXPECT_THAT(output_for(net, Floats(shape.count(), x)), Each(6 * x - 6));
    }
    EXPECT_EQ(net.blob("y").shape(), shape);
  }
}

TEST_P(FusedNet, AddsToTheDiffsOfItsParameters) {
  Net net = folded();
  for (const float passes : {1.f, 2.f, 3.f}) {
    output_for(net, {0, 0, 2, 3});
    std::ranges::fill(net.blob("y").mutable_diff(), 1.f);
    net.backward();
    EXPECT_THAT(diff_of(net.params("doubled")[0]), ElementsAre(15 * passes));
    EXPECT_THAT(diff_of(net.params("scaled")[1]), ElementsAre(2 * passes));
  }
  net.clear_param_diffs();
  EXPECT_THAT(diff_of(net.params("doubled")[0]), ElementsAre(0));
}

DOPPIO_TEST_ON(FusedNet, each_precision());

/// Adds a learnt number, which starts as its param_str, to a single value.
struct Shift : CustomLayer {
  explicit Shift(const LayerSettings& given) {
    params.emplace_back().mutable_data()[0] = std::stof(given.param_str);
  }
  void reshape(Blobs& bottom, Blobs& top) override {
    require(bottom[0].count() == 1, "it takes a single value");
    top[0].reshape(bottom[0].shape());
  }
  void forward(Blobs& bottom, Blobs& top) override {
    top[0].mutable_data()[0] = bottom[0].data()[0] + params[0].data()[0];
  }
  void backward(Blobs& top, const std::vector<bool>& /*propagate_down*/, Blobs& bottom) override {
    params[0].mutable_diff()[0] += bottom[0].mutable_diff()[0] = top[0].diff()[0];
  }
};

const RegisterLayer<Shift> kShiftLayer("TestShift");

class Nets : public OnTarget {
 protected:
  static std::string linear(const std::string& top, int outputs) {
    return layer(
        "InnerProduct", "x", top,
        text("inner_product_param { num_output: ", outputs, " weight_filler { type: 'xavier' } }"));
  }
};

TEST_P(Nets, ReplayAPassWithoutItsEffects) {
  Net net = make_net(input("x", {64, 1}) + layer("Dropout", "x", "dropped") +
                         layer("Power", "dropped", "y", "power_param { scale: 3 }") +
                         layer("BatchNorm", "x", "normal") + layer("ReLU", "normal", "z"),
                     options(Phase::train));
  Floats y = output_for(net, Floats(64, 1));
  for (float& value : y) value /= 3;
  EXPECT_EQ(data_of(net.blob("dropped")), y);
  net.blob("normal");
  net.backward();
  EXPECT_THAT(data_of(net.params("normal")[2]), ElementsAre(1));
}

TEST_P(Nets, RunThroughAUsersLayer) {
  Net net = make_net("force_backward: true " + input("x", {1}) +
                     layer("Power", "x", "a", "power_param { scale: 2 }") +
                     layer("TestShift", "a", "b", "python_param { param_str: '1' }") +
                     layer("Power", "b", "y", "power_param { power: 2 }"));
  EXPECT_THAT(output_for(net, {3}), IsNear({49}));
  net.blob("y").mutable_diff()[0] = 1;
  net.backward();
  EXPECT_THAT(diff_of(net.params("b")[0]), IsNear({14}));
  EXPECT_THAT(diff_of(net.input("x")), IsNear({28}));
  net.input("x").reshape({2});
  EXPECT_ERROR(net.forward(), "net.prototxt:3: layer \"b\" (TestShift): it takes a single value");
}

TEST_P(Nets, RefuseMoreAxesThanABlobHas) {
  for (const auto& [type, field] :
       {std::pair{"Scale", "scale_param"}, {"Reshape", "reshape_param"}}) {
    const std::string settings = text(field, " { axis: 1 num_axes: 2147483647 }");
    EXPECT_ERROR(make_net(input("x", {1, 3}) + layer(type, "x", "y", settings)),
                 "num_axes is 2147483647, but must be from -1 to 2");
  }
}

TEST_P(Nets, RunInSeparateThreads) {
  std::vector<std::jthread> threads;
  for (const float x : {1.f, 2.f, 3.f}) {
    threads.emplace_back([x, net = make_net(input("x", {1, 3}) + linear("y", 1))]() mutable {
      set_data(net.params("y")[0], {1, 2, 3});
      for (int pass = 0; pass < 50; ++pass) EXPECT_EQ(output_for(net, {x, x, x})[0], 6 * x);
    });
  }
}

TEST_P(Nets, CarryRecurrentStateFromPassToPass) {
  const auto make = [](int steps) {
    Net net =
        make_net(input("x", {steps, 1, 2}) + input("cont", {steps, 1}) +
                 layer("LSTM", "x cont", "y",
                       "recurrent_param { num_output: 1 weight_filler { type: 'uniform' } }"));
    set_data(net.input("cont"), Floats(steps, 1));
    return net;
  };
  Net at_once = make(4), stepwise = make(1);
  Floats steps;
  for (const float x : {1.f, -2.f, 3.f, -4.f}) steps.push_back(output_for(stepwise, {x, 1})[0]);
  EXPECT_THAT(steps, IsNear(output_for(at_once, {1, 1, -2, 1, 3, 1, -4, 1})));
}

TEST_P(Nets, ChooseLayersByPhaseLevelAndStage) {
  const std::string prototxt = input("x", {1}) +
                               layer("TanH", "x", "a", "include { phase: TRAIN }") +
                               layer("TanH", "x", "b", "include { min_level: 1 }") +
                               layer("TanH", "x", "c", "exclude { stage: 'deploy' }");
  EXPECT_THAT(make_net(prototxt, options(Phase::train)).output_names(), ElementsAre("a", "c"));
  NetOptions how = options();
  how.level = 1;
  how.stages = {"deploy"};
  EXPECT_THAT(make_net(prototxt, how).output_names(), ElementsAre("b"));
}

TEST_P(Nets, LoadWhatTheySave) {
  for (const char* path : {"net.caffemodel", "net.caffemodel.h5"}) {
    Net saved = make_net(input("x", {1, 3}) + linear("y", 2));
    set_data(saved.params("y")[0], {1, 2, 3, 4, 5, 6});
    saved.save(path);
    Net net = make_net(input("x", {1, 3}) + linear("y", 2) + linear("fresh", 2));
    output_for(net, {1, 1, 1});
    EXPECT_THAT(net.load(path), ElementsAre("fresh"));
    EXPECT_THAT(output_for(net, {1, 0, -2}), ElementsAre(-5, -8));
  }
}

TEST_P(Nets, RefuseWeightsThatDoNotFitAndKeepTheirOwn) {
  make_net(input("x", {1, 3}) + linear("a", 4) + linear("y", 2)).save("net.caffemodel");
  EXPECT_ERROR(make_net(input("x", {1, 3}) + linear("other", 2)).load("net.caffemodel"),
               "net.caffemodel: none of its layers");
  Net net = make_net(input("x", {1, 3}) + linear("a", 4) + linear("y", 5));
  set_data(net.params("a")[0], Floats(12, 7));
  EXPECT_ERROR(net.load("net.caffemodel"),
               "blob 0 of layer \"y\" has the shape 2x3 in the file but 5x3 in the net");
  EXPECT_THAT(data_of(net.params("a")[0]), Each(7));
}

TEST_P(Nets, PassBatchesFromMemoryThroughHdf5) {
  {
    Net net = make_net(layer("MemoryData", "", "x label",
                             "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 }") +
                       layer("HDF5Output", "x label", "",
                             "name: 'out' hdf5_output_param { file_name: 'out.h5' }"));
    EXPECT_ERROR(net.forward(), "it has no data yet");
    EXPECT_ERROR(net.set_input_arrays({1, 2, 3}, {0, 0, 0}), "not a multiple of batch_size (2)");
    net.set_input_arrays({1, 2, 3, 4}, {5, 6, 7, 8});
    for (int pass = 0; pass < 3; ++pass) net.forward();
  }
  io::write_file("list.txt", "out.h5\n");
  Net net = make_net(
      layer("HDF5Data", "", "data label", "hdf5_data_param { source: 'list.txt' batch_size: 6 }"));
  net.forward();
  EXPECT_THAT(data_of(net.blob("data")), ElementsAre(1, 2, 3, 4, 1, 2));
  EXPECT_THAT(data_of(net.blob("label")), ElementsAre(5, 6, 7, 8, 5, 6));
}

TEST_P(Nets, SayWhereADefinitionIsWrong) {
  const std::string x = input("x", {1, 6, 4, 4});
  EXPECT_ERROR(
      make_net(x + layer("Convolution", "x", "y",
                         "convolution_param { num_output: 8 kernel_size: 1 group: 4 }")),
      "net.prototxt:2: layer \"y\" (Convolution): group (4) must divide the input's 6 channels");
  EXPECT_ERROR(make_net(x + layer("ReLU", "z", "y")), "no earlier layer has the top \"z\"");
  EXPECT_ERROR(make_net(x + layer("Relu", "x", "y")), "net.prototxt:2: layer \"y\" (Relu)");
  EXPECT_ERROR(make_net(x + layer("Python", "x", "y")), "with --allow_python");
  EXPECT_ERROR(make_net(x + layer("Eltwise", "x", "y")), "is 1, but must be at least 2");
  EXPECT_ERROR(make_net(x + layer("ReLU", "x", "y") + layer("TanH", "x", "y")),
               "the top \"y\" already exists");
  EXPECT_ERROR(make_net(input("x", {1 << 20, 1 << 20})), "MiB, but the device has");
  EXPECT_ERROR(make_net(x, {.device = Device::gpu(99)}), "there is no GPU 99");
}

TEST_P(Nets, SayWhichBatchWouldFit) {
  const auto capacity =
      static_cast<int64_t>(make_net(input("x", {1})).network().backend()->capacity());
  // Three blobs, whose items have 1 MiB each.
  Net net = make_net(input("x", {capacity >> 21, 1 << 18}) + layer("TanH", "x", "y") +
                     layer("Sigmoid", "x", "z"));
  EXPECT_ERROR(net.forward(), text("a batch of about ", (capacity >> 20) / 3, " would fit"));
}

TEST_P(Nets, SayWhichBatchWouldFitWhenOneResultIsTooLarge) {
  const auto capacity =
      static_cast<int64_t>(make_net(input("x", {1})).network().backend()->capacity());
  // Each item grows from 4 KiB to 4 MiB.
  Net net = make_net(
      input("x", {capacity >> 20, 1, 32, 32}) +
      layer("Convolution", "x", "y", "convolution_param { num_output: 1024 kernel_size: 1 }"));
  EXPECT_ERROR(net.forward(), "would fit");
}

TEST_P(Nets, RefuseWeightsThatTogetherDoNotFit) {
  const auto capacity =
      static_cast<int64_t>(make_net(input("x", {1})).network().backend()->capacity());
  const std::string half = text("inner_product_param { num_output: ", (capacity >> 23) + 1, " }");
  EXPECT_ERROR(make_net(input("x", {1, 1 << 20}) + layer("InnerProduct", "x", "y", half) +
                        layer("InnerProduct", "x", "z", half)),
               "\"z\" (InnerProduct): the weights up to here need");
}

TEST_P(Nets, StayUsableAfterMisuse) {
  Net net = make_net(input("x", {1, 3}) + linear("y", 1));
  set_data(net.params("y")[0], {1, 2, 3});
  EXPECT_ERROR(net.forward("y", "z"), "the net has no layer \"z\"");
  EXPECT_ERROR(net.blob("z"), "the net has no blob \"z\"");
  EXPECT_ERROR(net.input("y"), "the net has no input \"y\"");
  EXPECT_ERROR(net.params("z"), "the net has no layer \"z\"");
  net.input("x").reshape({1, 4});
  EXPECT_ERROR(net.forward(), "this input needs weights of shape 1x4, but the layer has 1x3");
  net.input("x").reshape({2, 3});
  EXPECT_THAT(output_for(net, {1, 1, 1, 0, 0, 1}), ElementsAre(6, 3));
}

TEST_P(Nets, RefuseALabelOutOfRange) {
  for (const char* type : {"SoftmaxWithLoss", "HingeLoss", "MultinomialLogisticLoss", "Accuracy"}) {
    Net net = make_net(input("x", {2, 3}) + input("label", {2}) + layer(type, "x label", "y"));
    for (const float label : {3.f, -1.f, 1e9f}) {
      set_data(net.input("label"), {0, label});
      EXPECT_ERROR(net.forward(), text("the label ", label, " is outside the range 0 to 2"));
    }
    set_data(net.input("label"), {0, 2});
    EXPECT_NO_THROW(net.forward());
  }
}

DOPPIO_TEST_ON(Nets, each_device());

}  // namespace
}  // namespace doppio
