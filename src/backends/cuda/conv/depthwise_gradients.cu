// The gradients of a depthwise convolution. See strip.cuh.
//
// A pixel of x and the patch of dy around it give both its own gradient and its terms of the
// filter's, so one kernel computes the two from one reading.

#include "backends/cuda/conv/epilogue.cuh"
#include "backends/cuda/conv/offers.hpp"
#include "backends/cuda/conv/strip.cuh"
#include "backends/cuda/executor.cuh"

namespace doppio::cuda::conv {
namespace {

using namespace strip;

/// Four channels of the filter or of its gradient, in the filter's own order.
struct alignas(16) Taps {
  float of[kLanes][kTaps] = {};

  __device__ void merge(const Taps& other) {
    DOPPIO_UNROLL
    for (int i = 0; i < kLanes * kTaps; ++i)
      of[i / kTaps][i % kTaps] += other.of[i / kTaps][i % kTaps];
  }

  /// A strip multiplies straight into the sums, which would not fit in the registers twice.
  template <class Strip>
  __device__ void merge(const Strip& strip) {
    strip.add_to(*this);
  }
};

struct StoreTaps {
  Taps* gradient;

  __device__ void operator()(int64_t vector, const Taps& sums) const { gradient[vector] = sums; }
};

/// How far before x its strips begin. At stride 2 they then start on even indices of the padded x,
/// so that it is known at compile time which taps reach each pixel.
__host__ __device__ int margin(const Sweep& sweep) { return sweep.stride == 1 ? 0 : sweep.pad; }

template <int kRows, int kCols>
struct Operands {
  Images x, dy;  ///< An absent x has no rows.
  const Taps* filter;
  Output dx;
  Sweep rows, cols;
  Grid<kRows, kCols> grid;
  Lookahead of_x, of_dy;
};

/// Four channels of a strip of x.
template <class T, int kStride, int kRows, int kCols, bool kWritesDx>
struct Strip {
  using Vector = Elements<T, kLanes>;

  const Operands<kRows, kCols>& all;
  const Taps& weights;
  int index, channel;

  __device__ void add_to(Taps& dfilter) const {
    constexpr int kBehind = (kSize - 1) / kStride;
    if (channel == 0) {
      all.of_x.pass(index);
      all.of_dy.pass(index);
    }
    const Origin origin = all.grid[index];
    const int image = origin.image;
    const int top = origin.row - margin(all.rows), left = origin.col - margin(all.cols);
    const Patch<T, kRows, kCols> x(all.x, {image, top, left}, channel);
    const Patch<T, kRows / kStride + kBehind, kCols / kStride + kBehind> dy(
        all.dy,
        {image, (top + all.rows.pad) / kStride - kBehind,
         (left + all.cols.pad) / kStride - kBehind},
        channel);

    DOPPIO_UNROLL
    for (int i = 0; i < kRows * kCols; ++i) {
      const Vector& own = x.at[i / kCols][i % kCols];
      float sums[kLanes] = {};
      DOPPIO_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        const int down = i / kCols + kSize - 1 - tap / kSize;
        const int right = i % kCols + kSize - 1 - tap % kSize;
        if (down % kStride != 0 || right % kStride != 0) continue;
        DOPPIO_UNROLL
        for (int c = 0; c < kLanes; ++c) {
          const float given = dy.at[down / kStride][right / kStride][c];
          sums[c] += given * weights.of[c][tap];
          dfilter.of[c][tap] += given * own[c];
        }
      }
      if (kWritesDx) store(sums, own, {image, top + i / kCols, left + i % kCols});
    }
  }

  __device__ void store(float (&sums)[kLanes], const Vector& gate, Origin at) const {
    if (!all.rows.inside(at.row) || !all.cols.inside(at.col)) return;
    DOPPIO_UNROLL
    for (int c = 0; c < kLanes; ++c) {
      if (!all.dx.is_open(gate[c])) sums[c] *= all.dx.activation.slope;
    }
    const int pixel = (at.image * all.rows.in + at.row) * all.cols.in + at.col;
    *reinterpret_cast<Vector*>(all.dx.at(pixel, channel)) = Vector::rounded(sums);
  }
};

/// The terms of a reduction with a row for each strip and a column for four channels.
template <class T, int kStride, int kRows, int kCols, bool kWritesDx>
struct Strips {
  Operands<kRows, kCols> all;

  struct Column {
    const Operands<kRows, kCols>& all;
    Taps weights;
    int channel;

    /// A reduction takes its rows from the last, and the lookahead wants the strips from the first.
    __device__ Strip<T, kStride, kRows, kCols, kWritesDx> operator()(int64_t row) const {
      return {all, weights, all.grid.count() - 1 - static_cast<int>(row), channel};
    }
  };

  __device__ Column column(int64_t vector) const {
    return {all, kWritesDx ? all.filter[vector] : Taps{}, static_cast<int>(vector) * kLanes};
  }
};

/// The same strips, for dx alone.
template <class Terms>
struct WithoutSums {
  Terms terms;
  Divider by_vectors;

  __device__ void operator()(int step) const {
    const int vector = by_vectors.peel(step);
    Taps().merge(terms.column(vector)(terms.all.grid.count() - 1 - step));
  }
};

enum class Wanted : uint8_t { data, filter, both };

template <Wanted kWanted, int kStride, int kRows, int kCols>
void offer(const Convolution& conv, Offers& offers) {
  constexpr bool kData = kWanted != Wanted::filter;
  if (!applies(conv, kStride)) return;
  const Sweep rows = conv.window.rows;
  const Sweep cols = conv.window.cols;
  const Grid<kRows, kCols> grid(conv.batch, rows.in + margin(rows), cols.in + margin(cols));
  const int vectors = conv.groups / kLanes;
  if (int64_t{grid.count()} * vectors > INT_MAX) return;

  const auto build = [=]<class T>(T) {
    const auto run = [=](const Launch& launch) {
      Output dx = Output::of(conv, launch);
      dx.pitch = conv.in_pitch;
      const Images x = kData ? Images{dx.gate, dx.gate ? rows.in : 0, cols.in, conv.groups}
                             : Images{launch.in<uint16_t>(0), rows.in, cols.in, conv.in_pitch};
      const Images dy{launch.in<uint16_t>(kData ? 0 : 1), rows.out, cols.out, conv.out_pitch};
      const Strips<T, kStride, kRows, kCols, kData> strips{{x,
                                                            dy,
                                                            launch.in<Taps>(1),
                                                            dx,
                                                            rows,
                                                            cols,
                                                            grid,
                                                            {x, conv.batch, grid.count()},
                                                            {dy, conv.batch, grid.count()}}};
      const Executor executor{launch.stream, launch.workspace};
      if constexpr (kWanted == Wanted::data) {
        executor.for_each(grid.count() * vectors, WithoutSums{strips, Divider(vectors)});
      } else {
        executor.reduce<Taps>(grid.count(), vectors, true, strips,
                              StoreTaps{launch.out<Taps>(kData ? 1 : 0)});
      }
    };
    return Kernel{run, Executor::kScratchBytes};
  };
  constexpr int kLoads = kRows * kCols + (kRows + 2) * (kCols + 2) / (kStride * kStride);
  constexpr int kProducts = kRows * kCols * kTaps * kLanes / (kStride * kStride);
  offers.push_back(
      {{text("depthwise ", kRows, "x", kCols), [=] { return with_element(conv.type, build); }},
       grid.count() * (40.0 + 10 * kLoads + (kWanted == Wanted::both ? 2 : 1) * kProducts)});
}

template <Wanted kWanted>
void offer_all(const Convolution& conv, Offers& offers) {
  // At stride 1, dx alone is an ordinary convolution.
  if constexpr (kWanted != Wanted::data) {
    offer<kWanted, 1, 2, 2>(conv, offers);
    offer<kWanted, 1, 4, 2>(conv, offers);
    offer<kWanted, 1, 7, 1>(conv, offers);
    offer<kWanted, 1, 7, 2>(conv, offers);
  }
  offer<kWanted, 2, 4, 2>(conv, offers);
  offer<kWanted, 2, 4, 4>(conv, offers);
}

}  // namespace

void offer_depthwise_data_gradient(const Convolution& conv, Offers& offers) {
  (conv.has_filter_gradient ? offer_all<Wanted::both> : offer_all<Wanted::data>)(conv, offers);
}

void offer_depthwise_filter_gradient(const Convolution& conv, Offers& offers) {
  offer_all<Wanted::filter>(conv, offers);
}

}  // namespace doppio::cuda::conv
