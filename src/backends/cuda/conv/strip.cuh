// What the depthwise kernels share. They have no sum over channels, and so nothing for tensor cores
// to do: a thread takes four channels of a small strip of pixels, and holds the whole patch that
// the strip needs in registers, so that neighbouring windows share loads and conversions.
#pragma once

#include <climits>

#include "backends/cuda/conv/divider.cuh"
#include "backends/cuda/conv/elements.cuh"
#include "graph/conv_problem.hpp"

namespace doppio::cuda::conv::strip {

inline constexpr int kSize = 3;
inline constexpr int kTaps = kSize * kSize;
inline constexpr int kLanes = 4;

inline bool applies(const ConvProblem& conv, int stride) {
  return conv.in_channels == conv.groups && conv.out_channels == conv.groups &&
         conv.groups % 8 == 0 && conv.window.is_square(kSize, stride) && !conv.pooled &&
         !conv.has_residual;
}

/// The extent of the patch under `positions` windows.
__host__ __device__ constexpr int reach(int positions, int stride) {
  return (positions - 1) * stride + kSize;
}

struct Origin {
  int image, row, col;
};

/// A batch of planes, cut into strips of kRows x kCols.
template <int kRows, int kCols>
class Grid {
 public:
  Grid(int batch, int rows, int cols)
      : count_(batch * ceil_div(rows, kRows) * ceil_div(cols, kCols)),
        by_rows_(ceil_div(rows, kRows)),
        by_cols_(ceil_div(cols, kCols)) {}

  __host__ __device__ int count() const { return count_; }
  __device__ Origin operator[](int index) const {
    const int col = by_cols_.peel(index) * kCols;
    const int row = by_rows_.peel(index) * kRows;
    return {index, row, col};
  }

 private:
  int count_;
  Divider by_rows_, by_cols_;
};

/// A batch of channels-last images.
struct Images {
  const uint16_t* data;
  int rows, cols, pitch;
};

/// Brings a tensor into the L2 cache a little ahead of the threads that work through it. They have
/// too few registers to keep enough loads in flight for the latency of the main memory.
class Lookahead {
 public:
  /// The work has `parts`, which run in their order.
  Lookahead(const Images& images, int batch, int parts)
      : data_(reinterpret_cast<const char*>(images.data)),
        bytes_(data_ ? int64_t{2} * (batch * images.rows * images.cols - 1) * images.pitch : 0),
        part_bytes_(round_up(ceil_div(bytes_, parts), 16)) {}

  /// One thread calls this as it begins a part.
  __device__ void pass(int part) const {
#if __CUDA_ARCH__ >= 900
    const int64_t start = part * part_bytes_ + kDistance;
    if (start + part_bytes_ >= bytes_) return;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(data_ + start),
                 "r"(static_cast<int>(part_bytes_)));
#endif
  }

 private:
  static constexpr int64_t kDistance = 3 << 20;

  const char* data_;
  int64_t bytes_, part_bytes_;
};

/// Four channels of a rectangle of pixels, with zeros outside the image.
template <class T, int kRows, int kCols>
struct Patch {
  Elements<T, kLanes> at[kRows][kCols] = {};

  __device__ Patch(const Images& from, Origin origin, int channel) {
    const auto [image, top, left] = origin;
    const uint16_t* first =
        from.data + int64_t{(image * from.rows + top) * from.cols + left} * from.pitch + channel;
    DOPPIO_UNROLL
    for (int row = 0; row < kRows; ++row) {
      DOPPIO_UNROLL
      for (int col = 0; col < kCols; ++col) {
        if (top + row < 0 || top + row >= from.rows) continue;
        if (left + col < 0 || left + col >= from.cols) continue;
        at[row][col] = *reinterpret_cast<const Elements<T, kLanes>*>(
            first + (row * from.cols + col) * from.pitch);
      }
    }
  }
};

}  // namespace doppio::cuda::conv::strip
