#pragma once

#include "math/portable.hpp"

namespace doppio {

/// How a convolution's or a pooling's window moves along one axis.
struct Sweep {
  int in = 1;   ///< The input's extent.
  int out = 1;  ///< The number of positions, which implies the padding after the input.
  int size = 1;
  int stride = 1;
  int pad = 0;  ///< Before the input.
  int dilation = 1;

  /// The input index under `tap` of the window at `position`. It may lie in the padding.
  DOPPIO_INLINE int source(int position, int tap) const {
    return position * stride - pad + tap * dilation;
  }
  /// How many indices lie under so many windows side by side, padding included.
  DOPPIO_INLINE int span(int windows) const {
    return (windows - 1) * stride + (size - 1) * dilation + 1;
  }
  DOPPIO_INLINE bool inside(int index) const { return index >= 0 && index < in; }
  /// The position whose `tap` lies on input `index`, or -1.
  DOPPIO_INLINE int position(int index, int tap) const {
    const int travelled = index + pad - tap * dilation;
    const int steps = travelled / stride;
    return travelled >= 0 && steps * stride == travelled && steps < out ? steps : -1;
  }
  bool operator==(const Sweep&) const = default;
};

/// A window over up to three axes. Those that a tensor lacks are the leading ones, of extent 1.
struct Window {
  Sweep depth, rows, cols;

  DOPPIO_INLINE int taps() const { return depth.size * rows.size * cols.size; }
  DOPPIO_INLINE int64_t in_pixels() const { return int64_t{depth.in} * rows.in * cols.in; }
  DOPPIO_INLINE int64_t out_pixels() const { return int64_t{depth.out} * rows.out * cols.out; }
  bool is_planar() const { return depth == Sweep{}; }
  /// Whether it is planar and undilated, with this size and stride along both axes.
  bool is_square(int size, int stride) const {
    const auto suits = [&](const Sweep& sweep) {
      return sweep.size == size && sweep.dilation == 1 && sweep.stride == stride;
    };
    return is_planar() && suits(rows) && suits(cols);
  }
  /// Whether each position is the input pixel of the same index.
  bool is_pointwise() const { return is_sampling() && in_pixels() == out_pixels(); }
  /// Whether each position is one input pixel, of which some may be skipped.
  bool is_sampling() const {
    const auto picks = [](const Sweep& sweep) {
      return sweep.size == 1 && sweep.pad == 0 && sweep.inside(sweep.source(sweep.out - 1, 0));
    };
    return picks(depth) && picks(rows) && picks(cols);
  }
  bool operator==(const Window&) const = default;
};

}  // namespace doppio
