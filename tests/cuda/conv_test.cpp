#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>

#include "backends/cuda/conv/candidates.hpp"
#include "cuda/conv_trial.hpp"
#include "dice.hpp"

namespace doppio::cuda {
namespace {

using Pass = ConvTrial::Pass;

ConvProblem pooled(ConvProblem problem) {
  problem.pooled = true;
  return problem;
}

ConvProblem with_residual(ConvProblem problem) {
  problem.has_residual = true;
  problem.activation = {0, 1.5F};
  return problem;
}

ConvProblem in_concatenations(ConvProblem problem) {
  problem.in_pitch = round_up(problem.in_channels, 8) + 24;
  problem.out_pitch = round_up(problem.out_channels, 8) + 8;
  return problem;
}

/// As in training: no epilogue, and a filter that changes.
ConvProblem bare(ConvProblem problem) {
  problem.has_bias = false;
  problem.activation = {};
  problem.constant_filter = false;
  return problem;
}

ConvProblem gated(ConvProblem problem, Rectifier gate, bool adds = false) {
  problem.has_gate = true;
  problem.has_residual = adds;
  problem.activation = gate;
  return problem;
}

ConvProblem padded(ConvProblem problem, int pad, int dilation = 1) {
  set_padding(problem.window.rows, pad, dilation);
  set_padding(problem.window.cols, pad, dilation);
  return problem;
}

ConvProblem in_groups(ConvProblem problem, int groups) {
  problem.groups = groups;
  return problem;
}

ConvProblem depthwise(int batch, int rows, int cols, int channels, int stride) {
  return in_groups(square_conv(batch, rows, cols, channels, channels, 3, stride), channels);
}

/// Always one that some kernel takes.
ConvProblem random_problem(unsigned seed) {
  Dice between(seed);
  const bool image = between(0, 2) == 0;
  ConvProblem problem = square_conv(between(1, 5), 1, 1, 1, 1, 1);
  problem.in_pitch = problem.in_channels = image ? between(1, 4) : 8 * between(1, 24);
  problem.out_pitch = problem.out_channels =
      between(0, 2) == 0 ? between(1, 200) : 8 * between(1, 40);
  const bool strided = between(0, 2) == 0;
  for (Sweep* sweep : {&problem.window.rows, &problem.window.cols}) {
    *sweep = {between(9, 40), 0, between(1, 5), strided ? between(1, 3) : 1};
    set_padding(*sweep, between(0, 3), image ? 1 : between(1, 2));
  }
  const bool even = problem.window.rows.out % 2 == 0 && problem.window.cols.out % 2 == 0;
  if (even) return pooled(problem);
  if (!image && problem.out_channels % 8 == 0 && between(0, 1) == 0) return with_residual(problem);
  return between(0, 1) == 0 ? problem : bare(problem);
}

class Convolution : public testing::TestWithParam<Type> {
 protected:
  void SetUp() override {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) GTEST_SKIP() << "no GPU";
  }

  static void expect_all_right(ConvProblem problem, Pass pass = Pass::forward) {
    problem.type = GetParam();
    const Candidates candidates = pass == Pass::forward
                                      ? tensor_core_convolutions(problem, SIZE_MAX)
                                      : tensor_core_data_gradients(problem, SIZE_MAX);
    ASSERT_FALSE(candidates.empty());
    const ConvTrial trial(problem, pass);
    for (const Candidate& candidate : candidates) {
      EXPECT_EQ(trial.count_errors(trial.bind(candidate)), 0)
          << candidate.name << ", " << problem.in_channels << " to " << problem.out_channels;
    }
  }

  static void expect_right_filter_gradients(ConvProblem problem, bool of_bias = false) {
    problem = bare(problem);
    problem.type = GetParam();
    problem.has_bias = of_bias;
    const Candidates candidates = tensor_core_filter_gradients(problem, SIZE_MAX);
    ASSERT_FALSE(candidates.empty());
    for (const Candidate& candidate : candidates) {
      EXPECT_EQ(count_filter_gradient_errors(problem, candidate), 0)
          << candidate.name << ", " << problem.in_channels << " to " << problem.out_channels;
    }
  }
};

class HopperConvolution : public Convolution {
 protected:
  void SetUp() override {
    Convolution::SetUp();
    if (!IsSkipped() && tensor_core_convolutions(square_conv(1, 8, 8, 64, 64, 1)).empty()) {
      GTEST_SKIP() << "needs a Hopper GPU and a build for sm_90a";
    }
  }
};

TEST_P(HopperConvolution, CoversOddSizes) {
  expect_all_right(square_conv(3, 13, 11, 128, 264, 3));
  expect_all_right(square_conv(2, 19, 21, 16, 24, 3));
  expect_all_right(square_conv(2, 9, 17, 96, 72, 5));
  expect_all_right(square_conv(1, 1, 1, 520, 40, 1));
}

TEST_P(HopperConvolution, WalksOverManyTiles) {
  expect_all_right(square_conv(37, 62, 58, 8, 16, 3));
  expect_all_right(square_conv(20, 13, 13, 136, 264, 3));
  expect_all_right(pooled(square_conv(41, 30, 34, 64, 136, 3)));
  expect_all_right(pooled(square_conv(23, 250, 264, 3, 16, 3)));
}

TEST_P(HopperConvolution, Pools) {
  expect_all_right(pooled(square_conv(3, 22, 18, 16, 32, 3)));
  expect_all_right(pooled(square_conv(1, 18, 26, 32, 72, 3)));
  expect_all_right(pooled(square_conv(2, 10, 14, 192, 125, 3)));
  expect_all_right(pooled(square_conv(2, 19, 11, 64, 48, 3, 2)));
}

TEST_P(HopperConvolution, StridesPadsAndDilates) {
  expect_all_right(square_conv(3, 15, 20, 72, 64, 3, 2));
  expect_all_right(square_conv(3, 14, 9, 256, 136, 1, 2));
  expect_all_right(padded(square_conv(2, 17, 12, 32, 40, 3), 0));
  expect_all_right(padded(square_conv(2, 17, 12, 64, 40, 3), 3, 2));
}

TEST_P(HopperConvolution, TakesAnOblongWindow) {
  ConvProblem problem = square_conv(2, 17, 15, 48, 56, 7);
  problem.window.rows = {17, 17};
  expect_all_right(problem);
}

TEST_P(HopperConvolution, ShiftsPatchesWhateverThePadding) {
  ConvProblem lopsided = square_conv(3, 12, 13, 200, 40, 3);
  lopsided.window.rows = {.in = 12, .out = 12, .size = 3, .pad = 0};
  lopsided.window.cols = {.in = 13, .out = 13, .size = 3, .pad = 2};
  ConvProblem two_taps = square_conv(2, 9, 16, 328, 24, 1);
  two_taps.window.cols = {.in = 16, .out = 15, .size = 2};
  const ConvProblem overpadded = padded(square_conv(2, 19, 21, 72, 72, 3), 3);

  for (const ConvProblem& problem : {lopsided, two_taps, overpadded}) {
    EXPECT_TRUE(std::ranges::any_of(tensor_core_convolutions(problem, SIZE_MAX),
                                    [](auto& each) { return each.name.ends_with("shifted"); }));
    expect_all_right(problem);
  }
  expect_all_right(bare(lopsided), Pass::data_gradient);
  expect_all_right(bare(overpadded), Pass::data_gradient);
}

TEST_P(HopperConvolution, AddsAResidualBeforeTheActivation) {
  expect_all_right(with_residual(square_conv(2, 14, 10, 256, 280, 1)));
  expect_all_right(with_residual(square_conv(1, 7, 9, 24, 24, 3)));
}

TEST_P(HopperConvolution, KeepsToItsPartOfAConcatenation) {
  expect_all_right(in_concatenations(with_residual(square_conv(2, 9, 7, 88, 48, 3))));
  expect_all_right(in_concatenations(pooled(square_conv(2, 8, 6, 20, 21, 3))));
}

TEST_P(HopperConvolution, WritesAnyNumberOfChannels) {
  expect_all_right(square_conv(2, 13, 13, 512, 125, 1));
  expect_all_right(bare(square_conv(1, 5, 9, 40, 1, 3)));
}

TEST_P(HopperConvolution, TakesImagesWithFewChannels) {
  expect_all_right(pooled(square_conv(2, 38, 40, 3, 16, 3)));
  expect_all_right(pooled(padded(square_conv(3, 28, 28, 1, 20, 5), 0)));
  expect_all_right(bare(square_conv(2, 21, 35, 3, 64, 3)));
  expect_all_right(square_conv(2, 45, 48, 3, 64, 7, 2));
  expect_all_right(square_conv(2, 33, 37, 3, 32, 3, 2));
  expect_all_right(square_conv(1, 20, 18, 4, 13, 3));
  expect_all_right(padded(square_conv(1, 67, 67, 3, 96, 11, 4), 0));
}

TEST_P(HopperConvolution, ComputesDataGradients) {
  expect_all_right(bare(square_conv(2, 13, 10, 72, 128, 3)), Pass::data_gradient);
  expect_all_right(bare(padded(square_conv(2, 13, 16, 20, 32, 5), 1, 2)), Pass::data_gradient);
  expect_all_right(bare(padded(square_conv(2, 9, 6, 32, 24, 1), 1)), Pass::data_gradient);
}

TEST_P(HopperConvolution, ComputesThinFilterGradients) {
  expect_right_filter_gradients(square_conv(3, 37, 70, 3, 16, 3));
  expect_right_filter_gradients(square_conv(2, 45, 41, 3, 64, 7, 2));
  expect_right_filter_gradients(square_conv(2, 23, 168, 3, 32, 7, 2));
  expect_right_filter_gradients(square_conv(3, 28, 28, 1, 20, 5));
  expect_right_filter_gradients(square_conv(2, 21, 30, 16, 24, 3, 2));
  expect_right_filter_gradients(padded(square_conv(5, 12, 12, 20, 50, 5), 0));
  expect_right_filter_gradients(padded(square_conv(2, 17, 19, 16, 40, 3), 2, 2));
  expect_right_filter_gradients(in_concatenations(square_conv(2, 9, 7, 24, 144, 1)));
  expect_right_filter_gradients(in_concatenations(square_conv(1, 1, 1, 1, 1, 3)));
  expect_right_filter_gradients(square_conv(700, 5, 6, 32, 24, 3));
}

TEST_P(HopperConvolution, ComputesWideFilterGradients) {
  expect_right_filter_gradients(square_conv(3, 13, 11, 136, 264, 3));
  expect_right_filter_gradients(square_conv(5, 15, 20, 72, 64, 3, 2));
  expect_right_filter_gradients(padded(square_conv(2, 17, 12, 64, 40, 3), 3, 2));
  expect_right_filter_gradients(in_concatenations(square_conv(1, 1, 1, 70, 125, 1)));
}

TEST_P(HopperConvolution, ComputesTheBiasGradientWithTheFilters) {
  expect_right_filter_gradients(square_conv(9, 31, 29, 16, 96, 1), true);
  expect_right_filter_gradients(square_conv(40, 23, 25, 264, 200, 1), true);
}

TEST_P(HopperConvolution, PassesGradientsThroughAGate) {
  const ConvProblem problem = bare(square_conv(2, 13, 10, 136, 64, 3));
  expect_all_right(gated(problem, {0.1F}), Pass::data_gradient);
  expect_all_right(gated(problem, {0, 0.5F}, true), Pass::data_gradient);
  expect_all_right(gated(square_conv(3, 9, 8, 264, 264, 1), {0}, true));
}

TEST_P(HopperConvolution, TakesAFewGroupsOneByOne) {
  const ConvProblem two = in_groups(square_conv(2, 14, 10, 96, 144, 5), 2);
  const ConvProblem three = in_groups(square_conv(3, 9, 7, 24, 72, 1), 3);
  expect_all_right(in_concatenations(pooled(two)));
  expect_all_right(in_groups(square_conv(1, 15, 12, 288, 32, 3, 2), 4));
  for (const ConvProblem& problem : {two, three}) {
    expect_all_right(with_residual(problem));
    expect_all_right(gated(bare(problem), {0.1F}, true), Pass::data_gradient);
    expect_right_filter_gradients(problem, problem.window.is_pointwise());
  }
  expect_right_filter_gradients(three);
}

TEST_P(HopperConvolution, ComputesRandomProblems) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    expect_all_right(random_problem(seed));
  }
}

TEST_P(HopperConvolution, WaitsForTheKernelBeforeIt) {
  // Few blocks with a long sum: the next kernel starts long before they finish.
  ConvProblem slow = square_conv(1, 11, 9, 4096, 8, 3);
  slow.type = GetParam();
  const ConvTrial before(slow);
  const BoundKernel first = before.bind(tensor_core_convolutions(slow, SIZE_MAX).back());
  ASSERT_EQ(before.count_errors(first), 0);

  for (ConvProblem problem : {square_conv(1, 11, 9, 8, 40, 3), depthwise(1, 11, 9, 8, 1)}) {
    problem.type = GetParam();
    const ConvTrial trial(problem, Pass::forward, first.output);
    for (const Candidate& candidate : tensor_core_convolutions(problem, SIZE_MAX)) {
      const BoundKernel second = trial.bind(candidate);
      const auto both = [&](const Launch&) {
        before.poison_result();
        first(nullptr);
        second(nullptr);
      };
      EXPECT_EQ(trial.count_errors({{both}}), 0) << candidate.name;
    }
  }
}

TEST_P(Convolution, ComputesDepthwise) {
  expect_all_right(depthwise(3, 15, 11, 40, 1));
  expect_all_right(in_concatenations(depthwise(2, 14, 19, 24, 2)));
  expect_all_right(bare(padded(depthwise(2, 9, 12, 16, 1), 0)), Pass::data_gradient);
}

TEST_P(Convolution, ComputesStridedDepthwiseDataGradients) {
  for (int pad = 0; pad < 3; ++pad) {
    expect_all_right(bare(padded(depthwise(2, 14, 19, 24, 2), pad)), Pass::data_gradient);
  }
  expect_all_right(bare(in_concatenations(depthwise(3, 7, 8, 8, 2))), Pass::data_gradient);
}

TEST_P(Convolution, PassesDepthwiseGradientsThroughAGate) {
  expect_all_right(gated(bare(depthwise(2, 9, 12, 16, 1)), {0, 0.5F}), Pass::data_gradient);
  expect_all_right(gated(bare(depthwise(2, 14, 19, 24, 2)), {0.1F}), Pass::data_gradient);
}

TEST_P(Convolution, ComputesBothDepthwiseGradientsAtOnce) {
  const auto expect_both = [](ConvProblem problem, Rectifier gate) {
    problem.has_filter_gradient = true;
    expect_all_right(gated(bare(problem), gate), Pass::data_gradient);
  };
  for (int pad = 0; pad < 4; ++pad) {
    expect_both(padded(depthwise(3, 15, 11, 40, 1), pad), {0, 0.5F});
    expect_both(padded(depthwise(2, 14, 19, 24, 2), pad), {});
  }
  expect_both(depthwise(9, 31, 44, 136, 1), {0.1F});
}

TEST_P(Convolution, ComputesDepthwiseFilterGradients) {
  expect_right_filter_gradients(depthwise(3, 15, 11, 40, 1));
  expect_right_filter_gradients(padded(depthwise(9, 31, 44, 136, 1), 0));
  expect_right_filter_gradients(in_concatenations(depthwise(2, 14, 19, 24, 2)));
}

TEST_P(Convolution, DeclinesWhatItCannotDo) {
  ConvProblem problem = pooled(square_conv(1, 8, 8, 64, 64, 3));
  problem.activation.slope = -1;
  EXPECT_TRUE(tensor_core_convolutions(problem).empty());
  EXPECT_TRUE(tensor_core_convolutions(in_groups(square_conv(1, 8, 8, 64, 64, 3), 8)).empty());
  EXPECT_TRUE(tensor_core_convolutions(in_groups(square_conv(1, 8, 8, 24, 64, 3), 2)).empty());
  EXPECT_TRUE(tensor_core_convolutions(square_conv(1, 8, 8, 20, 64, 3)).empty());
  EXPECT_TRUE(tensor_core_data_gradients(bare(square_conv(1, 8, 8, 64, 64, 3, 2))).empty());
}

const auto kTypes = testing::Values(Type::f16, Type::bf16);
const auto kTypeName = [](const auto& test) { return test.param == Type::f16 ? "f16" : "bf16"; };
INSTANTIATE_TEST_SUITE_P(, Convolution, kTypes, kTypeName);
INSTANTIATE_TEST_SUITE_P(, HopperConvolution, kTypes, kTypeName);

}  // namespace
}  // namespace doppio::cuda
