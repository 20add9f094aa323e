#include "backends/cpu/conv/tiling.hpp"

#include <algorithm>
#include <ranges>

#include "backends/cpu/conv/partition.hpp"

namespace doppio::cpu {
namespace {

/// A row or column of a square: `side` pixels from `start` on, of which those below `extent` exist.
struct Edge {
  int start, extent, dilation;

  /// A run of `width` bits for each pixel that exists.
  uint64_t bits(int side, int width) const {
    const auto before = [&](int index) {
      const int gap = std::max(index - start, 0);
      const int bit = width * std::min(dilation == 1 ? gap : ceil_div(gap, dilation), side);
      return bit < 64 ? (uint64_t{1} << bit) - 1 : ~uint64_t{0};
    };
    return before(extent) & ~before(0);
  }
};

/// Square::inside.
uint64_t overlap(int side, Edge rows, Edge cols) {
  return rows.bits(side, 8) & cols.bits(side, 1) * 0x0101010101010101;
}

/// Where the tiles start along an axis. Under a dilation, so many tiles are interleaved.
std::vector<int> tile_starts(const Sweep& sweep, int tile) {
  std::vector<int> starts;
  for (int first = 0; first < sweep.out; first += tile * sweep.dilation) {
    starts.append_range(std::views::iota(first, std::min(first + sweep.dilation, sweep.out)));
  }
  return starts;
}

}  // namespace

Tiling::Tiling(const Pass& pass, const Winograd& algorithm)
    : pass_(pass),
      tile_(algorithm.tile),
      rows_(tile_starts(pass.window.rows, tile_)),
      cols_(tile_starts(pass.window.cols, tile_)) {}

/// The output position at which a tile starts.
struct Tiling::Corner {
  int64_t image;
  int z, row, col;

  int64_t offset(const Strides& strides, int halve = 0) const {
    return image * strides.image + z * strides.depth + (row >> halve) * strides.row +
           (col >> halve) * strides.col;
  }
};

/// Calls visit(i, corner) for each tile.
void Tiling::for_each(int64_t first, int count, auto visit) const {
  const int planes = pass_.window.depth.out, down = std::ssize(rows_), across = std::ssize(cols_);
  int col = take_digit(first, across), row = take_digit(first, down), z = take_digit(first, planes);
  int64_t image = first;
  const auto wraps = [](int& digit, int extent) {
    return (digit = digit + 1 < extent ? digit + 1 : 0) == 0;
  };
  for (int i = 0; i < count; ++i) {
    visit(i, Corner{image, z, rows_[row], cols_[col]});
    if (wraps(col, across) && wraps(row, down) && wraps(z, planes)) ++image;
  }
}

TransformJob Tiling::inputs(int64_t first, int count, int sheet, Square* squares) const {
  const auto& [depth, rows, cols] = pass_.window;
  const Strides in = pass_.in();
  for_each(first, count, [&](int i, Corner out) {
    const Corner at{out.image, depth.source(out.z, sheet), out.row - rows.pad, out.col - cols.pad};
    const uint64_t inside = overlap(tile_ + rows.size - 1, {at.row, rows.in, rows.dilation},
                                    {at.col, cols.in, cols.dilation});
    squares[i] = {.offset = at.offset(in), .inside = depth.inside(at.z) ? inside : 0};
  });
  return {.squares = squares,
          .count = count,
          .row = in.row * rows.dilation,
          .col = in.col * cols.dilation};
}

TransformJob Tiling::outputs(int64_t first, int count, Square* squares) const {
  const Strides out = pass_.out, residual = pass_.unpooled();
  const Sweep &rows = pass_.window.rows, &cols = pass_.window.cols;
  for_each(first, count, [&](int i, Corner at) {
    squares[i] = {.offset = pass_.out_start + at.offset(out, pass_.pooled),
                  .inside = overlap(tile_, {at.row, rows.out, rows.dilation},
                                    {at.col, cols.out, cols.dilation}),
                  .residual = at.offset(residual)};
  });
  return {.squares = squares,
          .count = count,
          .row = out.row * rows.dilation,
          .col = out.col * cols.dilation,
          .residual_row = residual.row * rows.dilation,
          .residual_col = residual.col * cols.dilation};
}

Stretches Tiling::new_inputs(int64_t first, int count, const float* x, int channels,
                             int64_t* offsets) const {
  const Sweep &rows = pass_.window.rows, &cols = pass_.window.cols;
  const Strides in = pass_.in();
  if (!pass_.window.is_planar() || !is_distant(pass_.batch * in.image)) return {};
  // The tiles above and to the left have brought in all but the bottom right corner.
  x += (rows.size - 1 - rows.pad) * in.row + (cols.size - 1 - cols.pad) * in.col;
  return pixels(first, count, x, in, 0, channels, offsets);
}

Stretches Tiling::new_outputs(int64_t first, int count, const float* y, int channels,
                              int64_t* offsets) const {
  if (!is_distant(pass_.batch * pass_.out.image)) return {};
  return pixels(first, count, y + pass_.out_start, pass_.out, pass_.pooled, channels, offsets);
}

Stretches Tiling::pixels(int64_t first, int count, const float* base, const Strides& strides,
                         int halve, int channels, int64_t* offsets) const {
  if (is_dilated(pass_.window)) return {};
  const int side = tile_ >> halve, merged = channels == strides.col ? side : 1;
  int size = 0;
  for_each(first, count, [&](int, Corner at) {
    const int64_t corner = at.offset(strides, halve);
    for (int i = 0; i < side; ++i) {
      for (int j = 0; j < side; j += merged)
        offsets[size++] = corner + i * strides.row + j * strides.col;
    }
  });
  return {base, offsets, size, merged * channels};
}

TransformJob Tiling::filters(int count, int taps, int64_t pitch, Square* squares) const {
  const int size = pass_.window.rows.size;
  for (int i = 0; i < count; ++i) squares[i] = {i * taps * pitch, ~uint64_t{0}};
  return {.squares = squares, .count = count, .row = size * pitch, .col = pitch};
}

Planes::Planes(const Winograd& algorithm, int64_t rows, int64_t channels)
    : count(algorithm.points()),
      pitch(padded(channels)),
      // An odd number of cache lines, as a transform touches the same place in every plane.
      stride((ceil_div(rows * pitch, kCacheLine) | 1) * kCacheLine) {}

TransformJob Planes::attach(TransformJob job, int channels) const {
  job.channels = channels;
  job.plane = stride;
  job.pitch = pitch;
  return job;
}

}  // namespace doppio::cpu
