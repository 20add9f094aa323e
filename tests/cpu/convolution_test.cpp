#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backends/cpu/conv/amx.hpp"
#include "backends/cpu/conv/bf16.hpp"
#include "backends/cpu/conv/candidates.hpp"
#include "backends/cpu/conv/winograd.hpp"
#include "backends/cpu/executor.hpp"
#include "backends/portable/winograd.hpp"
#include "core/parallel.hpp"
#include "cpu/harness.hpp"
#include "dice.hpp"

namespace doppio::cpu {
namespace {

Sweep sweep(int in, int size, int stride = 1, int pad = 0, int dilation = 1) {
  const int out = (in + 2 * pad - (size - 1) * dilation - 1) / stride + 1;
  return {in, out, size, stride, pad, dilation};
}

ConvProblem problem(int batch, int inputs, int outputs, Window window, int groups = 1) {
  return {.batch = batch,
          .groups = groups,
          .in_channels = inputs,
          .out_channels = outputs,
          .window = window,
          .in_pitch = inputs,
          .out_pitch = outputs};
}

Window square(Sweep side) { return {{}, side, side}; }

/// Calls visit(input pixel, output pixel, tap) wherever a window meets the input.
void for_each_contact(const ConvProblem& p, auto visit) {
  const auto& [depth, rows, cols] = p.window;
  for (int64_t out = 0; out < p.batch * p.window.out_pixels(); ++out) {
    const int64_t image = out / p.window.out_pixels();
    for (int tap = 0; tap < p.window.taps(); ++tap) {
      const int d =
          depth.source(out / cols.out / rows.out % depth.out, tap / cols.size / rows.size);
      const int r = rows.source(out / cols.out % rows.out, tap / cols.size % rows.size);
      const int c = cols.source(out % cols.out, tap % cols.size);
      if (depth.inside(d) && rows.inside(r) && cols.inside(c)) {
        visit(((image * depth.in + d) * rows.in + r) * cols.in + c, out, tap);
      }
    }
  }
}

Expected apply_epilogue(const ConvProblem& p, Expected sums, const Tensor& bias,
                        const Tensor& residual) {
  const int side = p.pooled ? 2 : 1, width = p.window.cols.out;
  Expected y{sums.rows / side / side, sums.cols, sums.pitch};
  std::fill(y.data.begin(), y.data.end(), -kInfinity);
  for (int64_t pixel = 0; pixel < sums.rows; ++pixel) {
    for (int k = 0; k < sums.cols; ++k) {
      const double sum = sums.at(pixel, k) + (p.has_bias ? bias.at(0, k) : 0) +
                         (p.has_residual ? residual.at(pixel, k) : 0);
      double& top = y.at(pixel / width / side * (width / side) + pixel % width / side, k);
      top = std::max(top, p.activation(sum));
    }
  }
  return y;
}

/// The ranking drops the Winograd variants that it expects to be slow, but they must be right too.
Candidates with_every_winograd(Candidates list, const std::vector<Pass>& passes, auto build) {
  for (const Winograd& algorithm : std::span(routines().winograds, kWinogradCount)) {
    if (passes.size() > 1 || !suits_winograd(passes[0], algorithm)) continue;
    list.push_back({"forced " + std::to_string(list.size()),
                    [=, &algorithm] { return build(passes[0], algorithm); }});
  }
  return list;
}

Candidates with_every_winograd(Candidates list, const std::vector<Pass>& passes) {
  for (const WinogradOptions options : {WinogradOptions{7, true}, {50, false}}) {
    list = with_every_winograd(list, passes, [=](const Pass& pass, const Winograd& algorithm) {
      return winograd_convolution(pass, algorithm, options);
    });
  }
  return list;
}

/// The GPU's transforms, around plain loops in place of its matrix products.
Candidates with_whole_winograd(Candidates list, const ConvProblem& p, ConvPass pass) {
  namespace winograd = portable::winograd;
  const bool is_dense = pass == ConvPass::forward         ? p.out_pitch == p.out_channels
                        : pass == ConvPass::data_gradient ? p.in_pitch == p.in_channels
                                                          : true;
  if (!winograd::suits(p) || !is_dense || p.has_bias || p.has_residual || p.pooled ||
      !p.activation.is_identity()) {
    return list;
  }
  const int64_t tiles = winograd::Layout::of(p, pass).by_tiles.tiles();
  const int64_t ins = p.in_channels, outs = p.out_channels;
  const auto products = [=](const Launch& launch) {
    const float *a = launch.in<float>(0), *b = launch.in<float>(1);
    float* c = launch.out<float>();
    const std::array sizes{tiles * outs, tiles * ins, outs * ins};
    std::fill_n(c, winograd::kPoints * sizes.at(std::to_underlying(pass)), 0.f);
    for (int64_t tile = 0; tile < winograd::kPoints * tiles; ++tile) {
      for (int64_t pair = 0; pair < outs * ins; ++pair) {
        const int64_t x = tile * ins + pair % ins, y = tile * outs + pair / ins;
        const int64_t w = tile / tiles * outs * ins + pair;
        if (pass == ConvPass::forward) c[y] += a[x] * b[w];
        if (pass == ConvPass::data_gradient) c[x] += a[y] * b[w];
        if (pass == ConvPass::filter_gradient) c[w] += a[x] * b[y];
      }
    }
  };
  list.push_back({"whole", [=] { return winograd::kernel<Executor>(p, pass, {products}); }});
  return list;
}

/// Leaves so few digits that bf16 holds even the sums of Winograd's smallest transforms.
void round_to_eighths(Tensor& tensor) {
  for (float& x : tensor.data) x = std::round(8 * x) / 8;
}

Candidates forward_candidates(const ConvProblem& p) {
  const Pass pass = forward_pass(p);
  if (!p.allow_bf16) return with_every_winograd(convolutions(p), {pass});
  Candidates list;
  if (amx_routines()) list.push_back({"amx", [=] { return amx_convolution(pass); }});
  if (p.group_inputs() % 2 != 0) return list;
  list.push_back({"bf16", [=] { return bf16_convolution(pass, Division::rows); }});
  if (suits_winograd(pass, routines().winograds[0])) {
    list.push_back({"winograd_bf16", [=] {
                      return winograd_convolution(pass, routines().winograds[0],
                                                  {.block = 24, .packed = true, .bf16 = true});
                    }});
  }
  return list;
}

/// Compares all three directions with the definition, evaluated in double precision. Inputs and
/// gradients below `floor` become zero.
void check(ConvProblem p, float floor = -1) {
  const int64_t ins = p.batch * p.window.in_pixels(), outs = p.batch * p.window.out_pixels();
  const int taps = p.window.taps(), per_output = p.group_inputs() * taps;
  Tensor x = Tensor::random(ins, p.in_channels, p.in_pitch);
  Tensor dy = Tensor::random(outs, p.out_channels, p.out_pitch);
  Tensor filter = Tensor::random(p.out_channels, per_output);
  Tensor bias = Tensor::random(1, p.out_channels), residual = Tensor::random(outs, p.out_channels);
  x.zero_below(floor);
  dy.zero_below(floor);
  if (p.allow_bf16) {
    // Rounding then loses nothing, so the usual accuracy is due.
    round_to_eighths(x);
    round_to_eighths(filter);
  }

  Expected sums{outs, p.out_channels, p.out_pitch}, dx{ins, p.in_channels, p.in_pitch};
  Expected dfilter{p.out_channels, per_output, per_output};
  for_each_contact(p, [&](int64_t in, int64_t out, int tap) {
    for (int k = 0; k < p.out_channels; ++k) {
      for (int i = 0; i < p.group_inputs(); ++i) {
        const int c = k / p.group_outputs() * p.group_inputs() + i, w = i * taps + tap;
        sums.at(out, k) += x.at(in, c) * filter.at(k, w);
        dx.at(in, c) += dy.at(out, k) * filter.at(k, w);
        dfilter.at(k, w) += x.at(in, c) * dy.at(out, k);
      }
    }
  });

  {
    SCOPED_TRACE("forward");
    expect_all_match(
        with_whole_winograd(forward_candidates(p), p, ConvPass::forward),
        {&x, &filter, p.has_bias ? &bias : nullptr, p.has_residual ? &residual : nullptr},
        apply_epilogue(p, sums, bias, residual), p.batch * p.window.rows.out);
  }
  p.has_bias = p.has_residual = p.pooled = false;
  p.activation = {};
  {
    SCOPED_TRACE("data gradient");
    const Candidates list = with_whole_winograd(data_gradients(p), p, ConvPass::data_gradient);
    expect_all_match(with_every_winograd(list, data_gradient_passes(p)), {&dy, &filter}, dx);
  }
  SCOPED_TRACE("filter gradient");
  const Candidates list = with_whole_winograd(filter_gradients(p), p, ConvPass::filter_gradient);
  expect_all_match(with_every_winograd(list, {forward_pass(p)}, winograd_filter_gradient),
                   {&x, &dy}, dfilter);
}

/// Checks seeded random problems. `shape` draws the window and the channels.
class RandomConvolution : public testing::Test {
 protected:
  Sweep draw_sweep(int size, int stride, int dilation, int slack) {
    const int pad = draw(0, size), span = (size - 1) * dilation + 1;
    return sweep(std::max(span - 2 * pad, 1) + draw(0, slack), size, stride, pad, dilation);
  }
  Sweep any_sweep(int slack) { return draw_sweep(draw(1, 4), draw(1, 4), draw(1, 3), slack); }

  void check_many(int count, auto shape) {
    const int threads = thread_count();
    for (int i = 0; i < count && !HasFailure(); ++i) {
      SCOPED_TRACE(testing::Message() << "problem " << i);
      ConvProblem p = shape();
      if (draw(0, 1)) p.in_pitch = round_up(p.in_channels + draw(1, 20), 8);
      if (draw(0, 1)) p.out_pitch = round_up(p.out_channels + draw(1, 20), 8);
      p.has_bias = draw(0, 1);
      p.has_residual = draw(0, 1);
      p.activation = kActivations[draw(0, std::size(kActivations) - 1)];
      // A ceiling far below the typical sum would flatten nearly every output, and so hide faults.
      p.activation.ceiling *= std::sqrt(1.f * p.group_inputs() * p.window.taps()) / 3;
      p.pooled = p.window.is_planar() && p.window.rows.out % 2 == 0 && p.window.cols.out % 2 == 0 &&
                 draw(0, 3);
      p.constant_filter = draw(0, 1);
      set_thread_count(draw(1, 3));
      check(p);
    }
    set_thread_count(threads);
  }

  Dice draw;

 private:
  static constexpr Rectifier kActivations[] = {{}, {0}, {0.1f}, {0, 0.75f}, {-0.5f}, {-2, 1}};
};

TEST_F(RandomConvolution, OneDimension) {
  check_many(
      60, [&] { return problem(draw(1, 3), draw(1, 20), draw(1, 70), {{}, {}, any_sweep(40)}); });
}

TEST_F(RandomConvolution, TwoDimensionsInGroups) {
  check_many(100, [&] {
    const int groups = draw(1, 3);
    return problem(draw(1, 2), groups * draw(1, 9), groups * draw(1, 20),
                   {{}, any_sweep(12), any_sweep(12)}, groups);
  });
}

TEST_F(RandomConvolution, ThreeDimensions) {
  check_many(30, [&] {
    return problem(draw(1, 2), draw(1, 6), draw(1, 20), {any_sweep(4), any_sweep(4), any_sweep(6)});
  });
}

TEST_F(RandomConvolution, Pointwise) {
  check_many(30, [&] {
    return problem(draw(1, 2), draw(1, 300), draw(1, 90),
                   square(sweep(draw(1, 12), 1, draw(1, 2))));
  });
}

TEST_F(RandomConvolution, WinogradShapes) {
  check_many(60, [&] {
    const int size = draw(0, 1) ? 3 : 2 * draw(2, 3) + 1, groups = draw(0, 3) ? 1 : 2;
    return problem(draw(1, 2), groups * draw(8, 24), groups * draw(8, 36),
                   {{}, draw_sweep(size, 1, 1, 11), draw_sweep(size, 1, 1, 11)}, groups);
  });
}

TEST_F(RandomConvolution, DilatedWinograd) {
  check_many(40, [&] {
    const int size = draw(0, 3) ? 3 : 5;
    const auto dilated = [&] { return draw_sweep(size, 1, draw(1, 6), 26); };
    return problem(draw(1, 2), draw(1, 20), draw(1, 30), {{}, dilated(), dilated()});
  });
}

TEST_F(RandomConvolution, WinogradVolumes) {
  check_many(40, [&] {
    const int size = draw(0, 2) ? 3 : 5, groups = draw(0, 3) ? 1 : 2;
    const int inputs = draw(0, 5) ? draw(1, 20) : draw(130, 150);
    const Sweep depth = draw(0, 1) ? draw_sweep(3, 1, 1, 3) : any_sweep(4);
    return problem(draw(1, 2), groups * inputs, groups * draw(1, 30),
                   {depth, draw_sweep(size, 1, 1, 5), draw_sweep(size, 1, 1, 5)}, groups);
  });
}

TEST_F(RandomConvolution, WideGroups) {
  check_many(20, [&] {
    const int groups = draw(1, 2);
    return problem(draw(1, 2), groups * draw(32, 50), groups * draw(1, 20),
                   {{}, any_sweep(9), any_sweep(20)}, groups);
  });
}

TEST_F(RandomConvolution, Bf16) {
  if (!routines().bf16) GTEST_SKIP() << "The processor has no bf16.";
  check_many(30, [&] {
    const int groups = draw(1, 2);
    ConvProblem p = problem(draw(1, 2), groups * 2 * draw(8, 40), groups * draw(1, 70),
                            {{}, any_sweep(5), any_sweep(9)}, groups);
    p.allow_bf16 = true;
    return p;
  });
}

TEST_F(RandomConvolution, Bf16Winograd) {
  if (!routines().bf16) GTEST_SKIP() << "The processor has no bf16.";
  check_many(20, [&] {
    const int groups = draw(1, 2), pairs = draw(0, 3) ? draw(8, 40) : draw(129, 270);
    ConvProblem p = problem(draw(1, 2), groups * 2 * pairs, groups * draw(1, 70),
                            {{}, draw_sweep(3, 1, 1, 6), draw_sweep(3, 1, 1, 12)}, groups);
    p.allow_bf16 = true;
    return p;
  });
}

TEST_F(RandomConvolution, Amx) {
  if (!amx_routines()) GTEST_SKIP() << "The processor has no matrix units.";
  check_many(60, [&] {
    const int groups = draw(1, 2), inputs = draw(0, 3) ? draw(1, 40) : draw(200, 600);
    ConvProblem p =
        problem(draw(1, 2), groups * inputs, groups * draw(1, 140),
                {draw(0, 5) ? Sweep{} : any_sweep(2), any_sweep(6), any_sweep(9)}, groups);
    p.allow_bf16 = true;
    return p;
  });
  // Several tall blocks, and several spans of panels.
  ConvProblem large = problem(1, 1100, 600, square(sweep(16, 1)));
  large.allow_bf16 = large.has_residual = large.pooled = true;
  check(large);
}

TEST_F(RandomConvolution, CommonDepthwise) {
  check_many(80, [&] {
    const int size = draw(0, 2) ? 3 : 5, stride = draw(1, 2);
    const int channels = draw(0, 2) ? draw(2, 50) : 128;
    return problem(draw(1, 2), channels, channels,
                   {{}, draw_sweep(size, stride, 1, 9), draw_sweep(size, stride, 1, 40)}, channels);
  });
}

TEST_F(RandomConvolution, DilatedDepthwise) {
  check_many(80, [&] {
    const int size = draw(0, 2) ? 3 : 5, dilation = draw(2, 6), channels = draw(8, 40);
    const Sweep cols =
        sweep(size * dilation + draw(0, 60), size, 1, draw(0, size / 2 * dilation), dilation);
    return problem(1, channels, channels, {{}, draw_sweep(size, 1, dilation, 3), cols}, channels);
  });
}

TEST_F(RandomConvolution, DepthwiseDilatedFarIntoThePadding) {
  check_many(60, [&] {
    const int dilation = draw(2, 18), channels = draw(2, 140);
    const auto atrous = [&] { return sweep(draw(1, 20), 3, draw(1, 2), dilation, dilation); };
    return problem(1, channels, channels, {{}, atrous(), atrous()}, channels);
  });
}

TEST_F(RandomConvolution, DepthwiseWithTwoTaps) {
  check_many(80, [&] {
    const int channels = draw(0, 2) ? draw(8, 40) : 128, stride = draw(1, 2), dilation = draw(1, 3);
    return problem(1, channels, channels, {{}, any_sweep(4), draw_sweep(2, stride, dilation, 40)},
                   channels);
  });
}

TEST_F(RandomConvolution, DepthwiseWhoseGradientUpsamplesBilinearly) {
  check_many(40, [&] {
    const int factor = draw(2, 8), channels = draw(2, 40);
    const auto bilinear = [&](int length) {
      return sweep(draw(2 * factor, length * factor), 2 * factor - factor % 2, factor, factor / 2);
    };
    return problem(draw(1, 2), channels, channels, {{}, bilinear(4), bilinear(14)}, channels);
  });
}

TEST_F(RandomConvolution, AnyDepthwise) {
  check_many(80, [&] {
    const int channels = draw(2, 40), multiplier = draw(0, 2) ? 1 : draw(2, 3);
    return problem(draw(1, 2), channels, channels * multiplier,
                   {draw(0, 2) ? Sweep{} : any_sweep(3), any_sweep(6), any_sweep(20)}, channels);
  });
}

TEST(Convolution, SpansSeveralBlocksOfChannels) {
  check(problem(1, 185, 40, square(sweep(9, 7, 1, 3))));
  check(problem(1, 272, 136, square(sweep(7, 3, 1, 1))));
  check(problem(1, 200, 300, square(sweep(17, 1))));
}

TEST(Convolution, SpansSeveralBlocksOfPixels) {
  ConvProblem p = problem(2, 16, 16, square(sweep(58, 3, 1, 1)));
  p.pooled = p.has_residual = true;
  check(p);
}

TEST(Convolution, SkipsZerosWithStridesPaddingAndPooling) {
  check(problem(2, 100, 130, square(sweep(27, 1, 2))), 0.7f);
  check(problem(1, 200, 260, square(sweep(30, 1, 1, 1)), 2), 0.7f);
  ConvProblem p = problem(1, 128, 128, square(sweep(12, 1)));
  p.pooled = p.has_residual = true;
  check(p, 0.7f);
}

TEST(Convolution, StaysAccurateOverAMillionPixels) {
  check(problem(4, 2, 2, square(sweep(512, 1))));
  check(problem(4, 2, 2, square(sweep(512, 1)), 2));
}

TEST(Convolution, AcceptsAnEmptyBatch) {
  check(problem(0, 16, 16, square(sweep(8, 3, 1, 1))));
  check(problem(0, 16, 16, square(sweep(8, 3, 1, 1)), 16));
}

TEST(Convolution, PrefetchesLargeTensorsHarmlessly) {
  check(problem(1, 12, 12, square(sweep(216, 3, 1, 1))));
  check(problem(1, 12, 12, square(sweep(216, 3, 1, 1)), 12));
  check(problem(1, 12, 12, square(sweep(216, 1))));
}

TEST(Convolution, PadsOnlyAfterTheInput) {
  check(problem(1, 16, 16, square({.in = 8, .out = 8, .size = 3})));
  check(problem(1, 16, 16, square({.in = 8, .out = 4, .size = 3, .stride = 2}), 16));
}

}  // namespace
}  // namespace doppio::cpu
