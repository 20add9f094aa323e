#pragma once

#include "backends/cpu/conv/pass.hpp"

/// Convolution with a filter per channel, in vectors of channels. It needs no padded copy.
namespace doppio::cpu {

bool suits_depthwise(const Pass& pass);
/// Takes one forward pass, or all those of a data gradient.
Kernel depthwise_convolution(const std::vector<Pass>& passes);
Kernel depthwise_filter_gradient(const Pass& pass);

}  // namespace doppio::cpu
