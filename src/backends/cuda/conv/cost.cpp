// The constants are fitted to what `conv_bench NET BATCH all` measures on an H100.

#include "backends/cuda/conv/cost.hpp"

#include <algorithm>
#include <cmath>

namespace doppio::cuda::conv {
namespace {

/// The bytes of x, the residual and y that every variant must move.
double least_traffic(const Convolution& conv) {
  const double outputs = conv.out_pixels();
  const double inputs =
      std::min<double>(conv.batch * conv.window.in_pixels(), outputs * conv.window.taps());
  const double passes = conv.pooled ? 0.25 : 1 + int{conv.has_residual} + int{conv.has_gate};
  return size_of(conv.type) * (inputs * conv.in_channels + passes * outputs * conv.out_channels);
}

}  // namespace

double estimate_cycles(const Convolution& conv, const Workload& work) {
  // A cluster must lie within one group of multiprocessors, so large ones leave some idle.
  const int usable = work.cluster > 2 ? conv.processors * 7 / 8 : conv.processors;
  const int waves = ceil_div(work.blocks, std::max(usable, 1));
  const double products = waves * work.products;
  const double stored = work.columns * (conv.out_channels % 8 != 0 ? 3.4 : 1) / work.cluster;
  // Narrow multiplications wait for their operands from shared memory.
  const double step_cycles = std::max(work.columns / 2.0, 16 + work.columns / 4.0);

  const double tensor_cores = 0.84 * products * work.steps * step_cycles;
  const double instructions = 100.0 * waves * work.tiles +
                              products * (255 + 3.5 * stored + (work.looped ? 16 * work.steps : 0));
  const double latency = work.chained_products * (18.5 * work.steps + 12 * stored);
  const double l2 = 1.0 * work.blocks * work.tiles * work.tile_bytes / 8600;
  const double dram = least_traffic(conv) / 2050;
  // These limits overlap, but never perfectly.
  const double body = std::hypot(std::hypot(tensor_cores, instructions, latency), l2, dram);

  const double reduction = work.cluster > 1 ? 1000 + waves * work.inbox_bytes / 19.0 : 0;
  return (work.patches ? 3800 : 3200) + body + reduction;
}

}  // namespace doppio::cuda::conv
