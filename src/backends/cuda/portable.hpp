#pragma once

#include "graph/kernel.hpp"
#include "graph/task.hpp"

namespace doppio::cuda {

Kernel portable_kernel(const Task& task);
Candidates small_window_candidates(const Task& task);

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
