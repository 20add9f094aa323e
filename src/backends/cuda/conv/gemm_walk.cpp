#include "backends/cuda/conv/gemm_walk.hpp"

#include <algorithm>

#include "backends/cuda/conv/tensor_map.hpp"

namespace doppio::cuda::conv {
namespace {

/// The places of a shifted product along one axis. The padding before the input also serves as that
/// after the row or image before.
Sweep places(const Sweep& sweep) {
  const int shared = std::max(sweep.in + sweep.pad, sweep.span(sweep.out) - sweep.pad);
  return {.in = sweep.in, .out = std::max(shared, sweep.out), .pad = sweep.pad};
}

}  // namespace

Sweep half_rows(const Convolution& conv) {
  Sweep rows = conv.window.rows;
  if (conv.pooled) {
    rows.out /= 2;
    rows.stride *= 2;
  }
  return rows;
}

std::optional<Walk> plain_walk(const Convolution& conv) {
  const int halves = conv.pooled ? 2 : 1;
  const Walk walk{half_rows(conv), conv.window.cols, conv.out_pixels() / halves, halves};
  if (!fits_im2col(walk.cols) || !fits_im2col(walk.rows, conv.window.rows.stride)) return {};
  return walk;
}

std::optional<Walk> shifted_walk(const Convolution& conv) {
  const Sweep &rows = conv.window.rows, &cols = conv.window.cols;
  if (conv.pooled || rows.stride != 1 || cols.stride != 1 || conv.window.taps() == 1) return {};
  const Sweep down = places(rows), across = places(cols);
  if (!fits_im2col(down) || !fits_im2col(across)) return {};

  const int64_t lines = int64_t{conv.batch - 1} * down.out + rows.out - 1;
  const int64_t windows = lines * across.out + cols.out;
  const int64_t reach = int64_t{rows.span(1) - 1} * across.out + cols.span(1) - 1;
  const bool is_wasteful = 2 * windows > int64_t{3} * conv.out_pixels();
  if (is_wasteful || reach > kMaxCopiedWindows) return {};
  return Walk{.rows = down,
              .cols = across,
              .windows = static_cast<int>(windows),
              .reach = static_cast<int>(reach)};
}

}  // namespace doppio::cuda::conv
