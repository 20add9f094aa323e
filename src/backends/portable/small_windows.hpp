#pragma once

#include <cfloat>

#include "backends/portable/lrn.hpp"
#include "backends/portable/pool.hpp"
#include "backends/portable/stencil.hpp"

// Max pooling and LRN for their usual windows. With the size fixed, every load is unconditional,
// so a step has all of them in flight at once.
namespace doppio::portable {

DOPPIO_INLINE int clamped(int index, int extent) {
  return index < 0 ? 0 : index < extent ? index : extent - 1;
}

/// A tap in the padding repeats the nearest pixel, which leaves the maximum as it is.
template <class Access, int kSize, bool kRecords, class Executor>
void small_max_pool(const Executor& executor, const Window& window, const Operands& io) {
  constexpr int N = Executor::kLanes;
  const PixelWalk walk(io.output().shape, N);
  const int64_t channels = io.output().shape[1], y_pitch = io.output().pitch();
  const auto x_pitch = static_cast<int>(io.input().pitch());
  const Access x(io.in()), y(io.out(0));
  const typename Access::template Of<uint8_t> taps(io.out(1));
  const Sweep rows = window.rows, cols = window.cols;

  executor.for_each(walk.steps(), [=] DOPPIO_BODY(int64_t step) {
    const auto at = walk.at(step);
    const Access image = x.from(at.image * rows.in * cols.in * x_pitch + at.channel);
    Lanes<N> best = Lanes<N>::all(-FLT_MAX), chosen;
    DOPPIO_UNROLL
    for (int tap = 0; tap < kSize * kSize; ++tap) {
      const int row = at.row * rows.stride - rows.pad + tap / kSize;
      const int col = at.col * cols.stride - cols.pad + tap % kSize;
      const int pixel = clamped(row, rows.in) * cols.in + clamped(col, cols.in);
      const Lanes<N> values = image.template load<N>(pixel * x_pitch, at.count);
      if (kRecords && rows.inside(row) && cols.inside(col)) {
        const auto choose = [&](float value, float top, float old) {
          return value > top ? static_cast<float>(tap) : old;
        };
        chosen = each(choose, values, best, chosen);
        best = each(Larger{}, values, best);
      } else if (!kRecords) {
        best = each(Larger{}, values, best);
      }
    }
    y.store(at.pixel * y_pitch + at.channel, best, at.count);
    if (kRecords) taps.store(at.pixel * channels + at.channel, chosen, at.count);
  });
}

/// A step takes a block of kStride x kStride pixels of the padded input. The same windows lie on
/// all of them, each with a tap that is known at compile time. A window of one pixel records no
/// taps.
template <class Access, int kSize, int kStride, class Executor>
void small_pool_gradient(const Executor& executor, const Window& window, const Operands& io) {
  constexpr int N = Executor::kLanes, kCovers = (kSize + kStride - 1) / kStride;
  const Sweep rows = window.rows, cols = window.cols;
  const auto channels = static_cast<int>(io.output().shape[1]);
  const PixelWalk walk({io.output().shape[0], channels, ceil_div(rows.in + rows.pad, kStride),
                        ceil_div(cols.in + cols.pad, kStride)},
                       N);
  const Access dy(io.in(0)), dx(io.out());
  const typename Access::template Of<uint8_t> taps(io.in(1));

  executor.for_each(walk.steps(), [=] DOPPIO_BODY(int64_t step) {
    const auto at = walk.at(step);
    const int64_t start = at.image * rows.out * cols.out * channels + at.channel;
    Lanes<N> sums[kStride * kStride];
    DOPPIO_UNROLL
    for (int cover = 0; cover < kCovers * kCovers; ++cover) {
      const int row = at.row - cover / kCovers, col = at.col - cover % kCovers;
      const int near_row = clamped(row, rows.out), near_col = clamped(col, cols.out);
      const int64_t position = start + (near_row * cols.out + near_col) * channels;
      const Lanes<N> given = dy.template load<N>(position, at.count);
      const Lanes<N> chosen = kSize > 1 ? taps.template load<N>(position, at.count) : Lanes<N>{};
      DOPPIO_UNROLL
      for (int i = 0; i < kStride * kStride; ++i) {
        const int down = cover / kCovers * kStride + i / kStride;
        const int right = cover % kCovers * kStride + i % kStride;
        if (down >= kSize || right >= kSize) continue;
        const int tap = row == near_row && col == near_col ? down * kSize + right : -1;
        sums[i] = sums[i] + where_tap(given, chosen, tap);
      }
    }
    DOPPIO_UNROLL
    for (int i = 0; i < kStride * kStride; ++i) {
      const int row = at.row * kStride + i / kStride - rows.pad;
      const int col = at.col * kStride + i % kStride - cols.pad;
      if (!rows.inside(row) || !cols.inside(col)) continue;
      dx.store(((at.image * rows.in + row) * cols.in + col) * channels + at.channel, sums[i],
               at.count);
    }
  });
}

/// Whether the window is a square of at most 3x3 with a stride of 1 or 2, and always touches the
/// input.
inline bool is_small(const Window& window, const Tensor& input) {
  const auto suits = [&](const Sweep& sweep) {
    return sweep.size == window.rows.size && sweep.stride == window.rows.stride &&
           sweep.source(sweep.out - 1, 0) < sweep.in;
  };
  return window.is_planar() && window.rows.size <= 3 && window.rows.stride <= 2 &&
         suits(window.rows) && suits(window.cols) && 2 * input.strides()[0] < INT32_MAX;
}

template <class Executor>
using WindowKernel = std::function<void(const Executor&, const Operands&)>;

/// The kernel above that suits the task, if any.
template <class Access, class Executor>
WindowKernel<Executor> choose_small(const Task& task) {
  const auto bind = [](auto kernel, auto setting) -> WindowKernel<Executor> {
    return [=](const Executor& executor, const Operands& io) { kernel(executor, setting, io); };
  };
  if (std::holds_alternative<op::Convolution>(task.op) && is_stencil(task.conv_problem())) {
    return bind(stencil<Executor>, task.conv_problem());
  }
  if (const auto* pool = std::get_if<op::Pool>(&task.op)) {
    if (pool->kind != op::Pool::Kind::max || task.outputs[2] || pool->window.taps() == 1 ||
        !is_small(pool->window, *task.inputs[0]))
      return {};
    const std::array kernels{
        small_max_pool<Access, 2, false, Executor>, small_max_pool<Access, 3, false, Executor>,
        small_max_pool<Access, 2, true, Executor>, small_max_pool<Access, 3, true, Executor>};
    return bind(kernels[pool->window.rows.size - 2 + (task.outputs[1] ? 2 : 0)], pool->window);
  }
  if (const auto* pool = std::get_if<op::PoolGradient>(&task.op)) {
    const Window& window = pool->window;
    if (task.inputs[1].has_value() != (window.taps() > 1) || !is_small(window, *task.outputs[0]))
      return {};
    const std::array kernels{
        small_pool_gradient<Access, 1, 1, Executor>, small_pool_gradient<Access, 1, 2, Executor>,
        small_pool_gradient<Access, 2, 1, Executor>, small_pool_gradient<Access, 2, 2, Executor>,
        small_pool_gradient<Access, 3, 1, Executor>, small_pool_gradient<Access, 3, 2, Executor>};
    return bind(kernels[2 * (window.rows.size - 1) + window.rows.stride - 1], window);
  }
  const auto* gradient = std::get_if<op::LrnGradient>(&task.op);
  const op::Lrn* lrn = gradient ? &gradient->forward : std::get_if<op::Lrn>(&task.op);
  if (!lrn || lrn->size != 5 || lrn->beta != 0.75f ||
      task.inputs[0]->shape[1] % Executor::kLanes != 0)
    return {};
  return bind(gradient ? usual_lrn_gradient<Access, Executor> : usual_lrn<Access, Executor>, *lrn);
}

template <class Executor>
Candidates small_window_candidates(const Task& task) {
  WindowKernel<Executor> kernel = choose_small<Elements, Executor>(task);
  if (!kernel) return {};
  with_packs<Executor::kLanes>(task, [&]<class Access>(std::type_identity<Access>) {
    kernel = choose_small<Access, Executor>(task);
  });
  const auto routine = [=](const Launch& launch) { kernel({launch.stream}, {task, launch}); };
  return {{"small window", [=] { return Kernel{routine}; }}};
}

}  // namespace doppio::portable
