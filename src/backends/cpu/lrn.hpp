#pragma once

#include "graph/kernel.hpp"
#include "graph/task.hpp"

namespace doppio::cpu {

/// For LRN over five channels with a beta of 0.75, and its gradient. Empty for any other task.
Candidates lrn_candidates(const Task& task);

}  // namespace doppio::cpu
