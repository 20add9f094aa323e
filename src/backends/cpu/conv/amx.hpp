#pragma once

#include "backends/cpu/conv/pass.hpp"

namespace doppio::cpu {

/// Whether the pass may run in bf16, and this processor has Intel's matrix units.
bool suits_amx(const Pass& pass);

/// A convolution on those units. It takes and gives fp32 tensors.
Kernel amx_convolution(const Pass& pass);

}  // namespace doppio::cpu
