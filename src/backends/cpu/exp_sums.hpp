#pragma once

#include "graph/kernel.hpp"
#include "graph/task.hpp"

namespace doppio::cpu {

/// For the peaks and totals of many softmaxes, as of an image's pixels. Empty for any other task.
Candidates exp_sum_candidates(const Task& task);

}  // namespace doppio::cpu
