#include "backends/cuda/pointwise.hpp"

#include "backends/cuda/epilogue.hpp"

namespace doppio::cuda {
namespace {

MatrixProblem as_product(const ConvProblem& p, ConvPass pass) {
  const int64_t pixels = p.batch * p.window.out_pixels();
  if (pass == ConvPass::forward) {
    return {.rows = pixels, .cols = p.out_channels, .depth = p.in_channels, .transpose_b = true};
  }
  if (pass == ConvPass::data_gradient) {
    return {.rows = pixels, .cols = p.in_channels, .depth = p.out_channels};
  }
  return {.rows = p.out_channels, .cols = p.in_channels, .depth = pixels, .transpose_a = true};
}

Kernel with_operands_swapped(Kernel kernel) {
  kernel.run = [run = kernel.run](const Launch& launch) {
    const std::array inputs{launch.inputs[1], launch.inputs[0]};
    run({inputs, launch.outputs, launch.workspace, launch.stream});
  };
  return kernel;
}

}  // namespace

Candidates pointwise_candidates(Cublas& cublas, const Task& task, ConvPass pass) {
  const ConvProblem p = task.conv_problem();
  if (p.type != Type::f32 || p.allow_tf32 || !p.window.is_pointwise() || p.groups > 1 ||
      p.batch == 0 || task.outputs.size() > 1) {
    return {};
  }
  const auto completed = [=](const Kernel& product) {
    return pass == ConvPass::filter_gradient ? with_operands_swapped(product)
                                             : with_epilogue(task, product);
  };
  Candidates candidates = cublas.candidates(as_product(p, pass));
  for (Candidate& candidate : candidates) {
    candidate.build = [=, build = candidate.build] { return build().transform(completed); };
  }
  return candidates;
}

}  // namespace doppio::cuda
