#include "backends/cuda/products.hpp"

#include "backends/cuda/epilogue.hpp"
#include "backends/cuda/portable.hpp"
#include "backends/portable/winograd.hpp"

namespace doppio::cuda {
namespace {

namespace winograd = portable::winograd;

MatrixProblem as_product(const ConvProblem& p, ConvPass pass, int64_t pixels) {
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

Candidates completed(Candidates candidates, auto complete) {
  for (Candidate& candidate : candidates) {
    candidate.build = [=, build = candidate.build] { return build().transform(complete); };
  }
  return candidates;
}

/// So many `copies` of the pass as a 1x1 convolution, without its epilogue.
Candidates pointwise(Cublas& cublas, const ConvProblem& p, ConvPass pass, int64_t pixels,
                     int copies = 1) {
  const Candidates products = cublas.candidates(as_product(p, pass, pixels), copies);
  return pass == ConvPass::filter_gradient ? completed(products, with_operands_swapped) : products;
}

Candidates by_winograd(Cublas& cublas, const ConvProblem& p, ConvPass pass) {
  // With fewer channels, the transforms take longer than the arithmetic that they save.
  constexpr int kLeastChannels = 16;
  constexpr size_t kMostBytes = size_t{2} << 30;
  if (!winograd::suits(p) || std::min(p.in_channels, p.out_channels) < kLeastChannels ||
      sizeof(float) * p.filter_count() > kMostBytes) {
    return {};
  }
  const auto layout = winograd::Layout::of(p, pass);
  if (layout.planes_bytes(pass) > kMostBytes) return {};
  Candidates candidates =
      completed(pointwise(cublas, p, pass, layout.by_tiles.tiles(), winograd::kPoints),
                std::bind_front(winograd_kernel, p, pass));
  for (Candidate& candidate : candidates) candidate.name.insert(0, "winograd, ");
  return candidates;
}

}  // namespace

Candidates product_candidates(Cublas& cublas, const Task& task, ConvPass pass) {
  const ConvProblem p = task.conv_problem();
  if (p.type != Type::f32 || p.allow_tf32 || p.groups > 1 || p.batch == 0 ||
      task.outputs.size() > 1) {
    return {};
  }
  Candidates sums = p.window.is_pointwise()
                        ? pointwise(cublas, p, pass, p.batch * p.window.out_pixels())
                        : by_winograd(cublas, p, pass);
  if (pass == ConvPass::filter_gradient) return sums;
  return completed(sums, std::bind_front(with_epilogue, task));
}

}  // namespace doppio::cuda
