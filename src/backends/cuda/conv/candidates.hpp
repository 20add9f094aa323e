#pragma once

#include "graph/conv_problem.hpp"
#include "graph/kernel.hpp"

namespace doppio::cuda {

/// How many candidates are worth a tuner's time.
inline constexpr size_t kShortlist = 12;

/// Whether the current GPU and this build allow more than the depthwise kernels.
bool runs_hopper_code();

/// Doppio's own kernels for an f16 or bf16 convolution on the current GPU: at most `limit`, the
/// likeliest to be fastest first, and none if none applies.
Candidates tensor_core_convolutions(const ConvProblem& problem, size_t limit = kShortlist);

/// The same for the data gradient of a convolution with stride 1, or a depthwise one.
Candidates tensor_core_data_gradients(const ConvProblem& problem, size_t limit = kShortlist);

/// The same for the filter gradient.
Candidates tensor_core_filter_gradients(const ConvProblem& problem, size_t limit = kShortlist);

}  // namespace doppio::cuda
