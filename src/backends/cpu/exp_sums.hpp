#pragma once

#include "graph/kernel.hpp"
#include "graph/task.hpp"

namespace doppio::cpu {

/// For the peaks and totals of many softmaxes, such as one for each pixel. Empty for any other task.
Candidates exp_sum_candidates(const Task& task);

}  // namespace doppio::cpu
