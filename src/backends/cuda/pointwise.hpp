#pragma once

#include "backends/cuda/cublas.hpp"
#include "backends/cuda/cudnn_graph.hpp"
#include "graph/task.hpp"

namespace doppio::cuda {

/// A 1x1 convolution in true fp32, or one of its gradients, as a matrix product. cuDNN would take
/// its tensors to another layout and back. Empty for any other convolution.
Candidates pointwise_candidates(Cublas& cublas, const Task& task, ConvPass pass);

}  // namespace doppio::cuda
