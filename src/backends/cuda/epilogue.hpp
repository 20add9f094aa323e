#pragma once

#include "graph/kernel.hpp"
#include "graph/task.hpp"

namespace doppio::cuda {

/// Completes a library's kernel, which writes the bare and dense sums of a Convolution or a
/// DataGradient, by a portable one for the rest of the task.
Kernel with_epilogue(const Task& task, Kernel sums);

}  // namespace doppio::cuda
