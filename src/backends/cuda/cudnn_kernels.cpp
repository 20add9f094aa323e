#include "backends/cuda/cudnn_kernels.hpp"

#include <array>
#include <vector>

#include "backends/cuda/portable.hpp"
#include "doppio/error.hpp"

namespace doppio::cuda {
namespace {

/// The filter as the net holds it, and as cuDNN wants it.
struct Filter {
  Tensor plain, packed;

  explicit Filter(const ConvProblem& p)
      : plain{{p.out_channels, p.group_inputs(), p.window.taps()}},
        packed{plain.shape, p.type, Layout::channels_last} {}

  Kernel::Packing packing() const { return {1, packed.bytes(), copier(plain, packed)}; }
  Routine unpacking() const { return copier(packed, plain); }
};

/// The workspace holds a tensor of ours, then cuDNN's own scratch.
struct SplitWorkspace {
  size_t ours;

  explicit SplitWorkspace(size_t bytes) : ours(round_up(bytes, 256)) {}
  void* theirs(const Launch& launch) const {
    return static_cast<std::byte*>(launch.workspace) + ours;
  }
};

bool has_epilogue(const ConvProblem& p) {
  return p.has_bias || p.has_residual || !p.activation.is_identity();
}

/// The launch of an epilogue that finds the sums at `sums`.
void finish(const Routine& epilogue, void* sums, const Launch& launch) {
  std::vector<void*> operands(launch.inputs.begin(), launch.inputs.end());
  operands[0] = sums;
  epilogue({operands, launch.outputs, nullptr, launch.stream});
}

Kernel forward(const Task& task, const CudnnEngine& engine) {
  const ConvProblem p = task.conv_problem();
  const bool in_place = !p.pooled && p.out_pitch == p.out_channels;
  const SplitWorkspace split(
      in_place ? 0 : p.window.out_pixels() * p.batch * p.out_channels * size_of(p.type));
  const auto run = [=, epilogue = convolution_epilogue(task)](const Launch& launch) {
    void* sums = in_place ? launch.outputs[0] : launch.workspace;
    engine.run(launch.inputs[0], launch.inputs[1], sums, split.theirs(launch), launch.stream);
    if (!in_place || has_epilogue(p)) finish(epilogue, sums, launch);
  };
  return {run, split.ours + engine.workspace, Filter(p).packing()};
}

Kernel data_gradient(const Task& task, const CudnnEngine& engine) {
  const ConvProblem p = task.conv_problem();
  const auto run = [=, epilogue = convolution_epilogue(task)](const Launch& launch) {
    engine.run(launch.outputs[0], launch.inputs[1], launch.inputs[0], launch.workspace,
               launch.stream);
    if (has_epilogue(p)) finish(epilogue, launch.outputs[0], launch);
  };
  return {run, engine.workspace, Filter(p).packing()};
}

Kernel filter_gradient(const Task& task, const CudnnEngine& engine) {
  const Filter filter(task.conv_problem());
  const SplitWorkspace split(filter.packed.bytes());
  const auto run = [=, unpack = filter.unpacking()](const Launch& launch) {
    engine.run(launch.inputs[0], launch.workspace, launch.inputs[1], split.theirs(launch),
               launch.stream);
    unpack({{&launch.workspace, 1}, launch.outputs, nullptr, launch.stream});
  };
  return {run, split.ours + engine.workspace};
}

}  // namespace

Candidates cudnn_candidates(CudnnHandle& handle, const Task& task, ConvPass pass) {
  // Its filter gradients are rounded to 16 bits, which would ruin the moments of a FoldNorm.
  if (task.outputs.size() > 1) return {};
  constexpr size_t kShortlist = 6;
  constexpr std::array kCompletions{forward, data_gradient, filter_gradient};
  const auto engines =
      std::make_shared<CudnnEngines>(handle, task.conv_problem(), pass, task.fixed_order);
  Candidates candidates;
  for (size_t rank = 0; rank < kShortlist; ++rank) {
    candidates.push_back({text("cudnn ", rank), [=]() -> std::optional<Kernel> {
                            const std::optional<CudnnEngine> engine = engines->at(rank);
                            if (!engine) return std::nullopt;
                            return kCompletions[static_cast<int>(pass)](task, *engine);
                          }});
  }
  return candidates;
}

}  // namespace doppio::cuda
