#include "backends/cpu/exp_sums.hpp"

#include <cfloat>

#include "backends/cpu/conv/offsets.hpp"
#include "backends/cpu/conv/partition.hpp"
#include "backends/cpu/conv/routines.hpp"
#include "backends/cpu/conv/scratch.hpp"
#include "backends/cpu/executor.hpp"
#include "backends/portable/walk.hpp"

namespace doppio::cpu {
namespace {

/// Softmaxes that are computed side by side.
constexpr int kWidth = 16;
/// A plain sum of more terms would lose digits.
constexpr int kMostTerms = 2048;

using Axis = portable::Walk<2>::Axis;

/// Each column of `x` is one softmax.
DOPPIO_PER_INSTRUCTION_SET void sum_columns(const float* x, int terms, int count, float* totals,
                                            float* peaks) {
  float total[kWidth] = {}, peak[kWidth];
  std::ranges::fill(peak, -FLT_MAX);
  for (const float* row = x; row < x + terms * kWidth; row += kWidth) {
#pragma GCC unroll 1
    for (int i = 0; i < kWidth; ++i) peak[i] = std::max(peak[i], row[i]);
  }
  for (const float* row = x; row < x + terms * kWidth; row += kWidth) {
#pragma GCC unroll 1
    for (int i = 0; i < kWidth; ++i) {
      // An underflow would send the exponential down its slow path, for no digit of the sum.
      constexpr float kLeast = -80;
      const float gap = row[i] - peak[i], term = expf(std::max(gap, kLeast));
      total[i] += gap < kLeast ? 0 : term;
    }
  }
  std::copy_n(total, count, totals);
  std::copy_n(peak, count, peaks);
}

Kernel exp_sums(Axis summed, Axis inner, Axis outer) {
  const int terms = static_cast<int>(summed.extent);
  const int64_t blocks = ceil_div(inner.extent, kWidth);
  return {[=, rows = progression(terms, summed.strides[0])](const Launch& launch) {
    parallel_for(outer.extent * blocks, ceil_div(128, terms), [&](int64_t task, int64_t last) {
      float* const block = thread_scratch(int64_t{terms} * kWidth);
      for (; task < last; ++task) {
        int64_t item = task;
        const int64_t first = take_digit(item, blocks) * kWidth;
        const int count = static_cast<int>(std::min<int64_t>(kWidth, inner.extent - first));
        const float* x = launch.in<float>(0) + item * outer.strides[0] + first * inner.strides[0];
        routines().gather({terms, count, x, rows.data(), inner.strides[0], block, kWidth, kWidth});
        const int64_t at = item * outer.strides[1] + first;
        sum_columns(block, terms, count, launch.out<float>(0) + at, launch.out<float>(1) + at);
      }
    });
  }};
}

}  // namespace

Candidates exp_sum_candidates(const Task& task) {
  const auto* reduce = std::get_if<op::Reduce>(&task.op);
  if (!reduce || reduce->kind != op::Reduce::Kind::exp_sum || reduce->scale != 1) return {};
  const Tensor &x = *task.inputs[0], &y = *task.outputs[0];
  if (x.type != Type::f32 || x.shape.count() == 0) return {};

  std::vector<Axis> summed, kept;
  for (const Axis& axis : portable::Walk<2>::merged_axes(
           x.shape, {x.strides(), portable::broadcast_strides(y, x.shape.rank())})) {
    (axis.strides[1] == 0 ? summed : kept).push_back(axis);
  }
  if (summed.size() != 1 || summed[0].extent > kMostTerms || kept.empty() || kept.size() > 2 ||
      kept[0].strides[1] != 1 || kept[0].extent < kWidth / 2) {
    return {};
  }
  kept.resize(2);
  return {{"side by side", std::bind_front(exp_sums, summed[0], kept[0], kept[1])}};
}

}  // namespace doppio::cpu
