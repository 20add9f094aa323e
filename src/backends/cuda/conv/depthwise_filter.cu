// The filter gradient of a depthwise convolution: a reduction over strips. See strip.cuh.

#include "backends/cuda/conv/offers.hpp"
#include "backends/cuda/conv/strip.cuh"
#include "backends/cuda/executor.cuh"

namespace doppio::cuda::conv {
namespace {

using namespace strip;

/// What one strip of dy adds to a reduction. Merging it multiplies straight into the sums, which
/// would not fit in the registers twice.
template <class T, int kStride, int kRows, int kCols>
struct Products {
  Patch<T, reach(kRows, kStride), reach(kCols, kStride)> x;
  Patch<T, kRows, kCols> dy;
};

struct FilterSums {
  float of[kTaps][kLanes] = {};

  __device__ void merge(const FilterSums& other) {
    DOPPIO_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      DOPPIO_UNROLL
      for (int c = 0; c < kLanes; ++c) of[tap][c] += other.of[tap][c];
    }
  }

  template <class T, int kStride, int kRows, int kCols>
  __device__ void merge(const Products<T, kStride, kRows, kCols>& strip) {
    DOPPIO_UNROLL
    for (int i = 0; i < kRows * kCols; ++i) {
      const int down = i / kCols;
      const int right = i % kCols;
      DOPPIO_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        const auto& under = strip.x.at[down * kStride + tap / kSize][right * kStride + tap % kSize];
        DOPPIO_UNROLL
        for (int c = 0; c < kLanes; ++c) of[tap][c] += under[c] * strip.dy.at[down][right][c];
      }
    }
  }
};

template <class T, int kStride, int kRows, int kCols>
struct StripProducts {
  Images x, dy;
  Sweep rows, cols;
  Grid<kRows, kCols> grid;

  __device__ Products<T, kStride, kRows, kCols> operator()(int64_t index, int64_t vector) const {
    const Origin origin = grid[index];
    const int channel = vector * kLanes;
    return {{x, {origin.image, rows.source(origin.row, 0), cols.source(origin.col, 0)}, channel},
            {dy, origin, channel}};
  }
};

struct StoreSums {
  float* gradient;

  __device__ void operator()(int64_t vector, const FilterSums& sums) const {
    DOPPIO_UNROLL
    for (int i = 0; i < kLanes * kTaps; ++i) {
      gradient[vector * kLanes * kTaps + i] = sums.of[i % kTaps][i / kTaps];
    }
  }
};

template <int kStride, int kRows, int kCols>
void offer_strips(const Convolution& conv, Offers& offers) {
  if (!applies(conv, kStride)) return;
  const Sweep rows = conv.window.rows;
  const Sweep cols = conv.window.cols;
  const Grid<kRows, kCols> grid(conv.batch, rows.out, cols.out);

  const auto build = [=]<class T>(T) {
    const auto run = [=](const Launch& launch) {
      const Images x{launch.in<uint16_t>(0), rows.in, cols.in, conv.in_pitch};
      const Images dy{launch.in<uint16_t>(1), rows.out, cols.out, conv.out_pitch};
      Executor{launch.stream, launch.workspace}.reduce<FilterSums>(
          grid.count(), conv.groups / kLanes, true,
          StripProducts<T, kStride, kRows, kCols>{x, dy, rows, cols, grid},
          StoreSums{launch.out<float>()});
    };
    return Kernel{run, Executor::kScratchBytes};
  };
  const int loads = reach(kRows, kStride) * reach(kCols, kStride) + kRows * kCols;
  offers.push_back(
      {{text("depthwise ", kRows, "x", kCols), [=] { return with_element(conv.type, build); }},
       grid.count() * (40.0 + 10 * loads + kTaps * kLanes * kRows * kCols)});
}

}  // namespace

void offer_depthwise_filter_gradient(const Convolution& conv, Offers& offers) {
  offer_strips<1, 2, 2>(conv, offers);
  offer_strips<1, 4, 2>(conv, offers);
  offer_strips<1, 7, 2>(conv, offers);
  offer_strips<2, 2, 2>(conv, offers);
  offer_strips<2, 4, 1>(conv, offers);
}

}  // namespace doppio::cuda::conv
