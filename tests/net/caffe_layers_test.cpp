#include <numbers>

#include "net/one_layer.hpp"

// Corners of BVLC Caffe's layers that the conformance suite leaves out.
namespace doppio {
namespace {

using CaffeLayer = OneLayer;

TEST_P(CaffeLayer, AKernelMayOverhangTheInputByLessThanAStride) {
  const auto settings = [](int stride) {
    return text("convolution_param { num_output: 1 kernel_size: 3 stride: ", stride, "}");
  };
  Net net = with_inputs("Convolution", settings(2), {{{1, 1, 2, 2}, {1, 2, 3, 4}}});
  set_data(net.params("y")[0], {1, 10, -1, 100, 1000, -1, -1, -1, -1});
  EXPECT_THAT(forward(net), Is({1, 1, 1, 1}, {4321}));
  net.blob("y").mutable_diff()[0] = 1;
  net.backward();
  EXPECT_THAT(diff_of(net.blob("x0")), IsNear({1, 10, 100, 1000}));
  EXPECT_THAT(diff_of(net.params("y")[0]), IsNear({1, 2, 0, 3, 4, 0, 0, 0, 0}));
  EXPECT_ERROR(run("Convolution", settings(1), {counting({1, 1, 2, 2})}), "does not fit");
}

TEST_P(CaffeLayer, LossesTakeOneNumberForEachItem) {
  const io::Array zeros{{2}, {0, 0}};
  EXPECT_THAT(run("HingeLoss", "", {{{2}, {0.5f, 2}}, zeros}), Is({}, {0.25f}));
  EXPECT_THAT(run("MultinomialLogisticLoss", "", {{{2}, {1, 0.25f}}, zeros}),
              Is({}, {std::numbers::ln2_v<float>}));
  EXPECT_THAT(run("ContrastiveLoss", "", {{{2}, {2, 0.5f}}, zeros, {{2}, {1, 0}}}),
              Is({}, {(4 + 0.25f) / 4}));
}

DOPPIO_TEST_ON(CaffeLayer, each_device());

}  // namespace
}  // namespace doppio
