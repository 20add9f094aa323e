#pragma once

#include "backends/cpu/conv/pass.hpp"

namespace doppio::cpu {

inline bool is_dilated(const Window& window) {
  return window.rows.dilation > 1 || window.cols.dilation > 1;
}

/// The squares into which a Winograd algorithm cuts a pass's images. A volume is cut plane by
/// plane, and each of the filter's taps along the depth is a planar filter of its own, called a
/// sheet.
class Tiling {
 public:
  /// The most tiles that one job takes.
  static constexpr int kMaxTiles = 128;
  static constexpr int kMaxStretches = 16 * kMaxTiles;

  Tiling(const Pass& pass, const Winograd& algorithm);

  int64_t count() const {
    return int64_t{pass_.batch} * pass_.window.depth.out * std::ssize(rows_) * std::ssize(cols_);
  }

  /// Jobs over `count` tiles from `first` on, which they describe in `squares`. The caller adds the
  /// channels and the planes.
  TransformJob inputs(int64_t first, int count, int sheet, Square* squares) const;
  TransformJob outputs(int64_t first, int count, Square* squares) const;
  /// The pixels that those jobs are the first to touch, if they are worth prefetching. `offsets`
  /// has room for kMaxStretches.
  Stretches new_inputs(int64_t first, int count, const float* x, int channels,
                       int64_t* offsets) const;
  Stretches new_outputs(int64_t first, int count, const float* y, int channels,
                        int64_t* offsets) const;
  /// A job over `count` sheets that start `taps` apart, each tap `pitch` floats long.
  TransformJob filters(int count, int taps, int64_t pitch, Square* squares) const;

 private:
  struct Corner;

  void for_each(int64_t first, int count, auto visit) const;
  Stretches pixels(int64_t first, int count, const float* base, const Strides& strides, int halve,
                   int channels, int64_t* offsets) const;

  Pass pass_;
  int tile_;
  std::vector<int> rows_, cols_;  ///< Of the output, at which tiles start.
};

/// One matrix for each point of the transformed domain.
struct Planes {
  int count;
  int64_t pitch;   ///< From row to row.
  int64_t stride;  ///< From plane to plane.

  Planes(const Winograd& algorithm, int64_t rows, int64_t channels);

  int64_t size() const { return count * stride; }
  /// Completes a job so that it transforms `channels` to or from these planes.
  TransformJob attach(TransformJob job, int channels) const;
};

}  // namespace doppio::cpu
