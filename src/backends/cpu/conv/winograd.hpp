#pragma once

#include "backends/cpu/conv/pass.hpp"

/// Winograd's minimal filtering: tiles and filters are transformed so that their convolution is one
/// matrix product for each point of the transformed domain, with up to four times fewer
/// multiplications for 3x3 filters, six times for 5x5 ones and three times for 7x7 ones.
namespace doppio::cpu {

bool suits_winograd(const Pass& pass, const Winograd& algorithm);

struct WinogradOptions {
  /// How many tiles a thread takes from the input to the output at a time.
  int block;
  /// The filter is transformed ahead, which takes up to four times its memory. Otherwise each block
  /// transforms it piece by piece, in the cache.
  bool packed;
  /// Both transformed operands are rounded to bf16. It needs `packed`, and `suits_bf16`.
  bool bf16 = false;
};

Kernel winograd_convolution(const Pass& pass, const Winograd& algorithm, WinogradOptions options);
Kernel winograd_filter_gradient(const Pass& pass, const Winograd& algorithm);

}  // namespace doppio::cpu
