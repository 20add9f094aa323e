#pragma once

#include <optional>

#include "backends/cuda/conv/offers.hpp"

namespace doppio::cuda::conv {

/// The windows that the copy engine walks through for an implicit matrix product, or for one half
/// of a pooled one. gemm.cuh explains halves and shifted products.
struct Walk {
  Sweep rows, cols;
  int windows;     ///< Up to the last that y has.
  int halves = 1;  ///< Two if pooled.
  int reach = 0;   ///< If shifted, the places from a window's first tap to its last.
};

/// The sweep over the rows of one half of the product.
Sweep half_rows(const Convolution& conv);

/// Each is empty where it cannot be done or would not pay.
std::optional<Walk> plain_walk(const Convolution& conv);
std::optional<Walk> shifted_walk(const Convolution& conv);

}  // namespace doppio::cuda::conv
