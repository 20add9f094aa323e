#pragma once

#include "graph/kernel.hpp"
#include "graph/task.hpp"

namespace doppio::cuda {

Kernel portable_kernel(const Task& task);
Candidates small_window_candidates(const Task& task);
/// For a BatchNorm or its gradient, on Hopper.
Candidates small_norm_candidates(const Task& task);

/// Changes a task's portable kernel so that it shares launches: a Map or an Update with others of
/// its kin, and a Concat or a Split among its many parts.
Kernel with_gathering(const Task& task, Kernel kernel);

/// See portable/winograd.hpp.
Kernel winograd_kernel(const ConvProblem& problem, ConvPass pass, const Kernel& products);

/// Converts a tensor's type and layout.
inline Routine copier(const Tensor& from, const Tensor& to) {
  return portable_kernel({op::Map{Copy{}}, {from}, {to}}).run;
}

/// The part of a Convolution or a DataGradient after its sums, which it takes as its first input.
Routine convolution_epilogue(const Task& task);

/// Whether this build has code for the current GPU.
bool has_kernels_for_device();

}  // namespace doppio::cuda
