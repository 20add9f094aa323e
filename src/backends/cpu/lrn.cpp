#include "backends/cpu/lrn.hpp"

#include "backends/cpu/conv/scratch.hpp"
#include "backends/cpu/executor.hpp"

namespace doppio::cpu {
namespace {

constexpr int kSize = 5, kMargin = kSize / 2;
constexpr Power kPower{-0.75f};

/// A few pixels. Their terms are stored between margins of zeros, all before any is read: a load
/// that straddles two fresh stores would have to wait for both.
struct Block {
  op::Lrn lrn;
  int64_t pixels, channels;

  int64_t padded_size() const { return pixels * (kMargin + channels) + kMargin; }

  /// Calls visit(index in a tensor, index among the terms).
  DOPPIO_INLINE void for_each(auto visit) const {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      const int64_t first = pixel * channels, gaps = (pixel + 1) * kMargin;
#pragma GCC ivdep
      for (int64_t i = first; i < first + channels; ++i) visit(i, i + gaps);
    }
  }
};

DOPPIO_INLINE float sum_around(const float* middle) {
  float sum = 0;
  for (int i = -kMargin; i <= kMargin; ++i) sum += middle[i];
  return sum;
}

DOPPIO_PER_INSTRUCTION_SET void normalize(const Block block, const float* x, float* squares,
                                          float* y) {
  block.for_each([&](int64_t i, int64_t term) { squares[term] = x[i] * x[i]; });
  block.for_each([&](int64_t i, int64_t term) {
    y[i] = x[i] * kPower(block.lrn.k + block.lrn.alpha * sum_around(squares + term));
  });
}

DOPPIO_PER_INSTRUCTION_SET void take_back(const Block block, const float* dy, const float* x,
                                          float* squares, float* shares, float* dx) {
  const op::Lrn& lrn = block.lrn;
  block.for_each([&](int64_t i, int64_t term) { squares[term] = x[i] * x[i]; });
  block.for_each([&](int64_t i, int64_t term) {
    const float scale = lrn.k + lrn.alpha * sum_around(squares + term);
    const float direct = dy[i] == 0 ? 0 : dy[i] * kPower(scale);
    dx[i] = direct;
    shares[term] = Ratio{}(direct * x[i], scale);
  });
  block.for_each([&](int64_t i, int64_t term) {
    dx[i] -= x[i] * sum_around(shares + term) * (2 * lrn.alpha * lrn.beta);
  });
}

}  // namespace

Candidates lrn_candidates(const Task& task) {
  const auto* backward = std::get_if<op::LrnGradient>(&task.op);
  const op::Lrn* lrn = backward ? &backward->forward : std::get_if<op::Lrn>(&task.op);
  if (!lrn || lrn->size != kSize || -lrn->beta != kPower.exponent) return {};
  const Shape& shape = task.inputs[0]->shape;
  const int64_t pixels = shape.with(1, 1).count();
  const Block full{*lrn, ceil_div(2048, kMargin + shape[1]), shape[1]};
  const auto run = [=, is_gradient = backward != nullptr](const Launch& launch) {
    parallel_for(pixels, full.pixels, [&](int64_t first, int64_t last) {
      const int64_t size = full.padded_size();
      float* const terms = thread_scratch(2 * size);
      std::fill_n(terms, 2 * size, 0.f);
      for (Block block = full; first < last; first += full.pixels) {
        block.pixels = std::min(full.pixels, last - first);
        const auto in = [&](int index) { return launch.in<float>(index) + first * block.channels; };
        float* const out = launch.out<float>() + first * block.channels;
        is_gradient ? take_back(block, in(0), in(1), terms, terms + size, out)
                    : normalize(block, in(0), terms, out);
      }
    });
  };
  return {{"pixels", [=] { return Kernel{run}; }}};
}

}  // namespace doppio::cpu
