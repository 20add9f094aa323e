#include "backends/cpu/conv/direct.hpp"

#include <algorithm>
#include <memory>

#include "backends/cpu/conv/filter_sums.hpp"
#include "backends/cpu/conv/patches.hpp"
#include "backends/cpu/conv/scratch.hpp"
#include "core/parallel.hpp"

namespace doppio::cpu {
namespace {

class Direct {
 public:
  Direct(const Pass& pass, Division division, Multiply multiply)
      : pass_(pass),
        patches_(pass),
        multiplier_({.groups = pass.groups,
                     .cols = pass.group_outputs(),
                     .a_rows = patches_.corners(),
                     .a_depth = patches_.elements(),
                     .b_depth = pass.filter_elements(),
                     .b_step = pass.filter.output,
                     .c_rows = output_pixels(pass),
                     .residual_rows = pass.has_residual ? pixels(pass, pass.unpooled()) : Offsets(),
                     .a_group = pass.group_inputs(),
                     .b_group = pass.filter.group},
                    {.division = division, .packed = true, .multiply = multiply}) {}

  size_t workspace() const { return patches_.workspace(); }
  size_t packed_bytes() const { return multiplier_.packed_bytes(); }

  void pack(const Launch& launch) const {
    multiplier_.pack(launch.in<float>(0) + pass_.filter.start, launch.out<float>());
  }

  void run(const Launch& launch) const {
    const float* x = patches_.prepare(launch.in<float>(0), static_cast<float*>(launch.workspace));
    multiplier_.run(x, launch.in<float>(1), launch.out<float>() + pass_.out_start,
                    pass_.epilogue(launch));
  }

  void run_lines(const Launch& launch, Lines lines) const {
    const int64_t width = pass_.window.cols.out;
    const float* x =
        patches_.prepare(launch.in<float>(0), lines, thread_scratch(patches_.scratch_for(lines)));
    multiplier_.run_rows(x, launch.in<float>(1), launch.out<float>() + pass_.out_start,
                         pass_.epilogue(launch), lines.first * width, lines.count() * width);
  }

 private:
  Pass pass_;
  Patches patches_;
  Multiplier multiplier_;
};

}  // namespace

Kernel direct_convolution(const Pass& pass, Division division, Multiply multiply) {
  const auto direct = std::make_shared<const Direct>(pass, division, multiply);
  return {std::bind_front(&Direct::run, direct), direct->workspace(),
          Kernel::Packing{1, direct->packed_bytes(), std::bind_front(&Direct::pack, direct)},
          pass.has_plain_lines() ? std::bind_front(&Direct::run_lines, direct) : LineRoutine()};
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
