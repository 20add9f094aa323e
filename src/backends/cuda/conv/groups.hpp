// A convolution with a few wide groups, such as AlexNet's, is a dense one for each group, which
// reads and writes its channels where they lie.
#pragma once

#include "backends/cuda/conv/offers.hpp"

namespace doppio::cuda::conv {

bool has_few_groups(const ConvProblem& problem);

Convolution one_group(Convolution conv);

/// Repeats a kernel for `one_group(conv)` over all groups. A data gradient counts as forward here.
Candidate over_groups(const Convolution& conv, ConvPass pass, const Candidate& candidate);

}  // namespace doppio::cuda::conv
