#pragma once

#include "graph/kernel.hpp"
#include "graph/tensor.hpp"

namespace doppio::cuda {

/// `source` with its pixels a multiple of 8 elements apart, as the copy engine needs them.
Tensor padded(Tensor source);

/// Lets kernels that were made for `padded(source)` take `source` as their first input.
Candidates padding_first(const Tensor& source, const Candidates& candidates);

}  // namespace doppio::cuda
