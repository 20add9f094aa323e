#include "backends/cuda/cudnn_kernels.hpp"

#include <array>

#include "backends/cuda/epilogue.hpp"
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

  Kernel::Packing packing() const {
    return {1, packed.bytes(), copier(plain, packed), Copy::kName};
  }
  Routine unpacking() const { return copier(packed, plain); }
};

Kernel forward(const Task& task, const CudnnEngine& engine) {
  const auto run = [=](const Launch& launch) {
    engine.run(launch.inputs[0], launch.inputs[1], launch.outputs[0], launch.workspace,
               launch.stream);
  };
  return with_epilogue(task, {run, engine.workspace, Filter(task.conv_problem()).packing()});
}

Kernel data_gradient(const Task& task, const CudnnEngine& engine) {
  const auto run = [=](const Launch& launch) {
    engine.run(launch.outputs[0], launch.inputs[1], launch.inputs[0], launch.workspace,
               launch.stream);
  };
  return with_epilogue(task, {run, engine.workspace, Filter(task.conv_problem()).packing()});
}

/// The workspace holds the gradient in cuDNN's layout, then cuDNN's own scratch.
Kernel filter_gradient(const Task& task, const CudnnEngine& engine) {
  const Filter filter(task.conv_problem());
  const size_t offset = round_up(filter.packed.bytes(), 256);
  const auto run = [=, unpack = filter.unpacking()](const Launch& launch) {
    engine.run(launch.inputs[0], launch.workspace, launch.inputs[1],
               static_cast<std::byte*>(launch.workspace) + offset, launch.stream);
    unpack({{&launch.workspace, 1}, launch.outputs, nullptr, launch.stream});
  };
  return {run, offset + engine.workspace};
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
