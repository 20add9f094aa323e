#pragma once

#include "backends/cuda/cublas.hpp"
#include "graph/task.hpp"

namespace doppio::cuda {

/// A convolution in true fp32, or one of its gradients, as matrix products: one for a 1x1 window,
/// and Winograd's for 3x3. cuDNN would take its tensors to another layout and back. Empty for any
/// other convolution.
Candidates product_candidates(Cublas& cublas, const Task& task, ConvPass pass);

}  // namespace doppio::cuda
