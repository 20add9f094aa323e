#include <cfloat>

#include "backends/cpu/conv/simd/pixel.hpp"

namespace doppio::cpu::DOPPIO_ISA {
namespace {

template <bool kRecords>
[[gnu::flatten]] void pool_line(const DepthwiseJob job, float* y, uint8_t* taps) {
  for (int col = 0; col < job.cols.out; ++col) {
    const Footprint window(job, col);
    for_each_part(job.channels, [&]<class Part>(Part part) {
      Vector best[Part::kCount];
      Taps chosen[Part::kCount] = {};
      DOPPIO_UNROLLED for (Vector& top : best) top = Vector{} - FLT_MAX;
      window.for_each([&](const float* pixel, int tap) {
        DOPPIO_UNROLLED for (int i = 0; i < Part::kCount; ++i) {
          const Vector x = part.load_from(pixel, i);
          if (kRecords) chosen[i] = x > best[i] ? Taps{} + tap : chosen[i];
          best[i] = larger(x, best[i]);
        }
      });
      DOPPIO_UNROLLED for (int i = 0; i < Part::kCount; ++i) {
        part.store_to(y + col * job.out_pitch, i, best[i]);
        if (kRecords) part.store_to(taps + int64_t{col} * job.channels, i, chosen[i]);
      }
    });
  }
}

}  // namespace

void max_pool(const DepthwiseJob& job, float* y, uint8_t* taps) {
  taps ? pool_line<true>(job, y, taps) : pool_line<false>(job, y, taps);
}

[[gnu::flatten]] void average_pool(const DepthwiseJob& shared, const float* weights, float* y) {
  const DepthwiseJob job = shared;
  for (int col = 0; col < job.cols.out; ++col, y += job.out_pitch) {
    const Footprint window(job, col);
    const float weight = weights[col];
    for_each_part(job.channels, [&]<class Part>(Part part) {
      Vector sums[Part::kCount] = {};
      window.for_each([&](const float* pixel, int) {
        DOPPIO_UNROLLED for (int i = 0; i < Part::kCount; ++i) sums[i] += part.load_from(pixel, i);
      });
      DOPPIO_UNROLLED for (int i = 0; i < Part::kCount; ++i) part.store_to(y, i, sums[i] * weight);
    });
  }
}

[[gnu::flatten]] void max_pool_gradient(const UnpoolJob& shared, float* dx) {
  const UnpoolJob job = shared;
  const Sweep& cols = job.cols;
  // The windows from `first` to before `last` lie on the column.
  for (int col = 0, first = 0, last = 0; col < cols.in; ++col, dx += job.channels) {
    while (last < cols.out && cols.source(last, 0) <= col) ++last;
    while (first < last && cols.source(first, cols.size - 1) < col) ++first;
    for_each_part(job.channels, [&]<class Part>(Part part) {
      Vector sums[Part::kCount] = {};
      for (const auto* line = job.lines; line != job.lines + job.line_count; ++line) {
        for (int window = first; window < last; ++window) {
          const int64_t pixel = line->pixel + window;
          const int tap = line->tap + col - cols.source(window, 0);
          DOPPIO_UNROLLED for (int i = 0; i < Part::kCount; ++i) {
            const Vector dy = part.load_from(job.dy + pixel * job.dy_pitch, i);
            sums[i] += part.load_from(job.taps + pixel * job.channels, i) == tap ? dy : Vector{};
          }
        }
      }
      DOPPIO_UNROLLED for (int i = 0; i < Part::kCount; ++i) part.store_to(dx, i, sums[i]);
    });
  }
}

}  // namespace doppio::cpu::DOPPIO_ISA
