#include "backends/cuda/epilogue.hpp"

#include "backends/cuda/portable.hpp"

namespace doppio::cuda {

Kernel with_epilogue(const Task& task, Kernel sums) {
  const ConvProblem p = task.conv_problem();
  const Tensor& y = *task.outputs[0];
  const bool in_place = !p.pooled && y.pitch() == y.shape[1];
  if (in_place && !p.has_bias && !p.has_residual && p.activation.is_identity()) return sums;

  const size_t offset = round_up(sums.workspace, 256);
  if (!in_place) sums.workspace = offset + (p.pooled ? 4 : 1) * y.bytes();
  sums.run = [=, run = sums.run, epilogue = convolution_epilogue(task)](const Launch& launch) {
    std::vector<void*> operands(launch.inputs.begin(), launch.inputs.end());
    operands[0] = in_place ? launch.outputs[0] : static_cast<std::byte*>(launch.workspace) + offset;
    run({launch.inputs, std::span(operands).first(1), launch.workspace, launch.stream});
    epilogue({operands, launch.outputs, nullptr, launch.stream});
  };
  return sums;
}

}  // namespace doppio::cuda
