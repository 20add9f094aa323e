#include "backends/cuda/conv/groups.hpp"

namespace doppio::cuda::conv {
namespace {

/// For each operand, the bytes from one group's part to the next.
using Strides = std::vector<size_t>;

std::vector<void*> parts_of(std::span<void* const> operands, const Strides& strides, int group) {
  std::vector<void*> parts(operands.begin(), operands.end());
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i]) parts[i] = static_cast<std::byte*>(parts[i]) + group * strides.at(i);
  }
  return parts;
}

Routine repeated(const Routine& routine, int groups, const Strides& in, const Strides& out) {
  return [=](Launch launch) {
    const Launch whole = launch;
    for (int group = 0; group < groups; ++group) {
      const std::vector inputs = parts_of(whole.inputs, in, group);
      const std::vector outputs = parts_of(whole.outputs, out, group);
      launch.inputs = inputs;
      launch.outputs = outputs;
      routine(launch);
    }
  };
}

Kernel over_groups(const Convolution& conv, ConvPass pass, Kernel kernel) {
  const int groups = conv.groups;
  const size_t x = conv.group_inputs() * sizeof(uint16_t);
  const size_t y = conv.group_outputs() * sizeof(uint16_t);
  const size_t filter = conv.filter_count() / groups * sizeof(float);
  const size_t bias = conv.group_outputs() * sizeof(float);
  if (pass == ConvPass::filter_gradient) {
    kernel.run = repeated(kernel.run, groups, {x, y}, {filter, bias});
    return kernel;
  }
  Kernel::Packing& packing = kernel.packing.value();
  kernel.run = repeated(kernel.run, groups, {x, packing.bytes, bias, y, y}, {y});
  packing.run = repeated(packing.run, groups, {filter}, {packing.bytes});
  packing.bytes *= groups;
  return kernel;
}

}  // namespace

bool has_few_groups(const ConvProblem& problem) {
  constexpr int kMostGroups = 4;  // Each costs a launch.
  return problem.groups > 1 && problem.groups <= kMostGroups && problem.group_inputs() % 8 == 0 &&
         problem.group_outputs() % 8 == 0;
}

Convolution one_group(Convolution conv) {
  conv.in_channels = conv.group_inputs();
  conv.out_channels = conv.group_outputs();
  conv.groups = 1;
  return conv;
}

Candidate over_groups(const Convolution& conv, ConvPass pass, const Candidate& candidate) {
  return {"by groups, " + candidate.name,
          [=] { return over_groups(conv, pass, candidate.build().value()); }};
}

}  // namespace doppio::cuda::conv
