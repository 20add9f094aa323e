#pragma once

#include "graph/kernel.hpp"
#include "graph/task.hpp"

namespace doppio::cpu {

/// For average pooling, for max pooling without a mask, and for the gradient of pooling that chose
/// taps. Else empty.
Candidates pool_candidates(const Task& task);

}  // namespace doppio::cpu
