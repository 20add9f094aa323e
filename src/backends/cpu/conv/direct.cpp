#include "backends/cpu/conv/direct.hpp"

#include <algorithm>
#include <memory>

#include "backends/cpu/conv/filter_sums.hpp"
#include "backends/cpu/conv/patches.hpp"
#include "backends/cpu/conv/scratch.hpp"
#include "core/parallel.hpp"

namespace doppio::cpu {

Kernel direct_convolution(const Pass& pass, Division division, Multiply multiply) {
  const Patches patches(pass);
  const auto multiplier = std::make_shared<const Multiplier>(
      Product{.groups = pass.groups,
              .cols = pass.group_outputs(),
              .a_rows = patches.corners(),
              .a_depth = patches.elements(),
              .b_depth = pass.filter_elements(),
              .b_step = pass.filter.output,
              .c_rows = output_pixels(pass),
              .residual_rows = pass.has_residual ? pixels(pass, pass.unpooled()) : Offsets(),
              .a_group = pass.group_inputs(),
              .b_group = pass.filter.group},
      Multiplier::Options{.division = division, .packed = true, .multiply = multiply});
  const auto run = [=](const Launch& launch) {
    const float* x = patches.prepare(launch.in<float>(0), static_cast<float*>(launch.workspace));
    multiplier->run(x, launch.in<float>(1), launch.out<float>() + pass.out_start,
                    pass.epilogue(launch));
  };
  const auto pack = [=](const Launch& launch) {
    multiplier->pack(launch.in<float>(0) + pass.filter.start, launch.out<float>());
  };
  const auto run_lines = [=](const Launch& launch, Lines lines) {
    const int64_t width = pass.window.cols.out;
    const float* x =
        patches.prepare(launch.in<float>(0), lines, thread_scratch(patches.scratch_for(lines)));
    multiplier->run_rows(x, launch.in<float>(1), launch.out<float>() + pass.out_start,
                         pass.epilogue(launch), lines.first * width, lines.count() * width);
  };
  return {run, patches.workspace(), Kernel::Packing{1, multiplier->packed_bytes(), pack},
          pass.has_plain_lines() ? run_lines : LineRoutine()};
}

Kernel direct_filter_gradient(const Pass& pass) {
  const Patches patches(pass);
  // A small filter has too few blocks for the threads, which then divide the pixels instead.
  const int64_t blocks = ceil_div(pass.filter_count(), 256 * routines().panel);
  const int slices = std::min<int64_t>(ceil_div(4 * thread_count(), blocks),
                                       ceil_div(pass.batch * pass.window.out_pixels(), 256));
  const auto multiplier = std::make_shared<const Multiplier>(
      Product{.groups = pass.groups,
              .cols = pass.group_outputs(),
              .a_rows = patches.elements(),
              .a_depth = patches.corners(),
              .b_depth = output_pixels(pass),
              .c_rows = Offsets(pass.filter.output, pass.out_channels),
              .a_group = pass.group_inputs(),
              .b_group = pass.group_outputs()},
      Multiplier::Options{.slices = slices});
  const FilterSums sums(pass, multiplier->slices());
  const auto run = [=](const Launch& launch) {
    float* workspace = static_cast<float*>(launch.workspace);
    const float* x = patches.prepare(launch.in<float>(0), workspace + sums.bytes() / sizeof(float));
    multiplier->run(x, launch.in<float>(1), workspace);
    sums.reduce(workspace, launch.out<float>());
  };
  return {run, sums.bytes() + patches.workspace()};
}

}  // namespace doppio::cpu
