#pragma once

#include "backends/portable/operands.hpp"
#include "backends/portable/reduce.hpp"
#include "backends/portable/taps.hpp"

// Convolutions and matrix products straight from their definitions. They are slow: they run where
// a backend has nothing better, and are what its fast kernels are tested against.
namespace doppio::portable {

/// Turns the bare sums of a convolution or its data gradient, dense and channels-last, into the
/// result.
template <class Executor>
void finish_convolution(const Executor& executor, const ConvProblem& problem, Elements sums,
                        const Operands& io) {
  constexpr int N = Executor::kLanes;
  const PixelWalk walk(io.output().shape, N);
  const Elements bias = io.in(2), residual = io.in(3), gate = io.in(4), y = io.out();
  const int64_t channels = io.output().shape[1], pitch = io.output().pitch();
  executor.for_each(walk.steps(), [=] DOPPIO_BODY(int64_t step) {
    const auto at = walk.at(step);
    const auto activated = [&](int64_t pixel) {
      const int64_t offset = pixel * channels + at.channel;
      Lanes<N> sum = sums.load<N>(offset, at.count);
      if (bias) sum = sum + bias.as_f32().load<N>(at.channel, at.count);
      if (residual) sum = sum + residual.load<N>(offset, at.count);
      if (!gate) return each(problem.activation, sum);
      return each([&](float z, float d) { return problem.activation.gradient(z, d); },
                  gate.load<N>(offset, at.count), sum);
    };
    const int cols = problem.window.cols.out;
    const int64_t corner = 4 * at.pixel - 2 * at.col;
    Lanes<N> result = activated(problem.pooled ? corner : at.pixel);
    if (problem.pooled) {
      DOPPIO_UNROLL
      for (int i = 1; i < 4; ++i) {
        result = each(Maximum{}, result, activated(corner + i / 2 * cols + i % 2));
      }
    }
    y.store(at.pixel * pitch + at.channel, result, at.count);
  });
}

/// The shape of a convolution's sums, before any pooling.
inline Shape unpooled_shape(const ConvProblem& problem) {
  const auto& [depth, rows, cols] = problem.window;
  return {problem.batch, problem.out_channels, depth.out, rows.out, cols.out};
}

template <class Executor>
void run(const Executor& executor, const op::Convolution& /*convolution*/, const Operands& io) {
  const ConvProblem problem = io.task.conv_problem();
  const PixelWalk walk(unpooled_shape(problem), 1);
  const Elements x = io.in(0), sums(io.launch.workspace, Type::f32);
  const auto* filter = io.launch.in<float>(1);
  executor.for_each(walk.steps(), [=] DOPPIO_BODY(int64_t step) {
    const auto at = walk.at(step);
    const int inputs = problem.group_inputs(), taps = problem.window.taps();
    const int first = at.channel / problem.group_outputs() * inputs;
    float sum = 0;
    for_each_source(problem.window, at, [&](int tap, int64_t pixel) {
      for (int c = 0; c < inputs; ++c) {
        sum += x[pixel * problem.in_pitch + first + c] *
               filter[(int64_t{at.channel} * inputs + c) * taps + tap];
      }
    });
    sums.set(step, sum);
  });
  finish_convolution(executor, problem, sums, io);
}

template <class Executor>
void sum_filter_gradient(const Executor& executor, const ConvProblem& problem, Elements x,
                         Elements dy, Elements dfilter) {
  const PixelWalk walk(unpooled_shape(problem).with(1, 1), 1);
  executor.template reduce<Sum>(
      walk.steps(), problem.filter_count(), false,
      [=] DOPPIO_BODY(int64_t pixel, int64_t weight) {
        const auto at = walk.at(pixel);
        const auto& [depth, rows, cols] = problem.window;
        const int tap = static_cast<int>(weight % problem.window.taps());
        const int d = depth.source(at.depth, tap / cols.size / rows.size);
        const int row = rows.source(at.row, tap / cols.size % rows.size);
        const int col = cols.source(at.col, tap % cols.size);
        if (!depth.inside(d) || !rows.inside(row) || !cols.inside(col)) return Sum{};
        const int64_t pair = weight / problem.window.taps(), inputs = problem.group_inputs();
        const int64_t k = pair / inputs;
        const int64_t source = ((at.image * depth.in + d) * rows.in + row) * cols.in + col;
        return Sum{
            dy[pixel * problem.out_pitch + k] *
            x[source * problem.in_pitch + k / problem.group_outputs() * inputs + pair % inputs]};
      },
      [=] DOPPIO_BODY(int64_t weight, const Sum& sum) { dfilter.set(weight, sum.total); });
}

template <class Executor>
void run(const Executor& executor, const op::DataGradient& /*gradient*/, const Operands& io) {
  const ConvProblem problem = io.task.conv_problem();
  const PixelWalk walk(io.output().shape, 1);
  const Elements dy = io.in(0), dx = io.out();
  const auto* filter = io.launch.in<float>(1);
  executor.for_each(walk.steps(), [=] DOPPIO_BODY(int64_t step) {
    const auto at = walk.at(step);
    const int inputs = problem.group_inputs(), taps = problem.window.taps();
    const int first = at.channel / inputs * problem.group_outputs();
    float sum = 0;
    for_each_window(problem.window, at, [&](int tap, const PixelWalk::Spot& position) {
      for (int64_t k = first; k < first + problem.group_outputs(); ++k) {
        sum += dy[position.pixel * problem.out_pitch + k] *
               filter[(k * inputs + at.channel % inputs) * taps + tap];
      }
    });
    dx.set(at.pixel * problem.in_pitch + at.channel, sum);
  });
  if (problem.has_residual || problem.has_gate) finish_convolution(executor, problem, dx, io);
  if (problem.has_filter_gradient) sum_filter_gradient(executor, problem, io.in(4), dy, io.out(1));
}

template <class Executor>
void run(const Executor& executor, const op::FilterGradient& /*gradient*/, const Operands& io) {
  const ConvProblem problem = io.task.conv_problem();
  const Elements dy = io.in(1), dbias = io.out(1);
  sum_filter_gradient(executor, problem, io.in(0), dy, io.out(0));
  if (!dbias) return;
  executor.template reduce<Sum>(
      problem.batch * problem.window.out_pixels(), problem.out_channels, true,
      [=] DOPPIO_BODY(int64_t pixel, int64_t k) { return Sum{dy[pixel * problem.out_pitch + k]}; },
      [=] DOPPIO_BODY(int64_t k, const Sum& sum) { dbias.set(k, sum.total); });
}

template <class Executor>
void run(const Executor& executor, const op::MatMul& /*product*/, const Operands& io) {
  const MatrixProblem p = io.task.matrix_problem();
  const Elements a = io.in(0), b = io.in(1), c = io.out();
  executor.for_each(p.rows * p.cols, [=] DOPPIO_BODY(int64_t at) {
    const int64_t row = at / p.cols, col = at % p.cols;
    float sum = 0;
    for (int64_t k = 0; k < p.depth; ++k) {
      sum += a[p.transpose_a ? k * p.rows + row : row * p.depth + k] *
             b[p.transpose_b ? col * p.depth + k : k * p.cols + col];
    }
    c.set(at, sum);
  });
}

}  // namespace doppio::portable
