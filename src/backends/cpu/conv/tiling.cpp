#include "backends/cpu/conv/tiling.hpp"

#include <algorithm>

#include "backends/cpu/conv/partition.hpp"

namespace doppio::cpu {
namespace {

/// Square::inside for a square of `side` at (row, col) of an image of `rows` by `cols`.
uint64_t overlap(int side, int row, int col, int rows, int cols) {
  const auto below = [](int bit) { return bit < 64 ? (uint64_t{1} << bit) - 1 : ~uint64_t{0}; };
  const auto bits = [&](int start, int extent, int width) {
    return below(width * std::clamp(extent - start, 0, side)) &
           ~below(width * std::clamp(-start, 0, side));
  };
  return bits(row, rows, 8) & bits(col, cols, 1) * 0x0101010101010101;
}

}  // namespace

Tiling::Tiling(const Pass& pass, const Winograd& algorithm)
    : pass_(pass),
      tile_(algorithm.tile),
      down_(ceil_div(pass.window.rows.out, tile_)),
      across_(ceil_div(pass.window.cols.out, tile_)) {}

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
  const int planes = pass_.window.depth.out;
  int col = take_digit(first, across_), row = take_digit(first, down_),
      z = take_digit(first, planes);
  int64_t image = first;
  const auto wraps = [](int& digit, int extent) {
    return (digit = digit + 1 < extent ? digit + 1 : 0) == 0;
  };
  for (int i = 0; i < count; ++i) {
    visit(i, Corner{image, z, row * tile_, col * tile_});
    if (wraps(col, across_) && wraps(row, down_) && wraps(z, planes)) ++image;
  }
}

TransformJob Tiling::inputs(int64_t first, int count, int sheet, Square* squares) const {
  const auto& [depth, rows, cols] = pass_.window;
  const Strides in = pass_.in();
  for_each(first, count, [&](int i, Corner out) {
    const Corner at{out.image, depth.source(out.z, sheet), out.row - rows.pad, out.col - cols.pad};
    const uint64_t inside = overlap(tile_ + rows.size - 1, at.row, at.col, rows.in, cols.in);
    squares[i] = {.offset = at.offset(in), .inside = depth.inside(at.z) ? inside : 0};
  });
  return {.squares = squares, .count = count, .row = in.row, .col = in.col};
}

TransformJob Tiling::outputs(int64_t first, int count, Square* squares) const {
  const Strides out = pass_.out, residual = pass_.unpooled();
  const Window& window = pass_.window;
  for_each(first, count, [&](int i, Corner at) {
    squares[i] = {.offset = pass_.out_start + at.offset(out, pass_.pooled),
                  .inside = overlap(tile_, at.row, at.col, window.rows.out, window.cols.out),
                  .residual = at.offset(residual)};
  });
  return {.squares = squares,
          .count = count,
          .row = out.row,
          .col = out.col,
          .residual_row = residual.row,
          .residual_col = residual.col};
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
