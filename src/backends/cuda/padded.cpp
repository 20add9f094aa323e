#include "backends/cuda/padded.hpp"

#include "backends/cuda/portable.hpp"

namespace doppio::cuda {
namespace {

Kernel padding_first(const Tensor& source, Kernel kernel) {
  const Tensor target = padded(source);
  const size_t offset = round_up(kernel.workspace, 256);
  kernel.workspace = offset + target.shape[0] * target.strides()[0] * size_of(target.type);
  kernel.run = [offset, pad = copier(source, target), run = kernel.run](const Launch& launch) {
    std::vector<void*> inputs(launch.inputs.begin(), launch.inputs.end());
    inputs[0] = static_cast<std::byte*>(launch.workspace) + offset;
    pad({launch.inputs.first(1), std::span(inputs).first(1), nullptr, launch.stream});
    run({inputs, launch.outputs, launch.workspace, launch.stream});
  };
  return kernel;
}

}  // namespace

Tensor padded(Tensor source) {
  source.layout = Layout::channels_last;
  source.wider_pitch = round_up(source.shape[1], kChannelVector);
  return source;
}

Candidates padding_first(const Tensor& source, const Candidates& candidates) {
  Candidates wrapped;
  for (const Candidate& candidate : candidates) {
    wrapped.push_back({"pad, " + candidate.name,
                       [=] { return padding_first(source, candidate.build().value()); }});
  }
  return wrapped;
}

}  // namespace doppio::cuda
