#include "plan/fold_norms.hpp"

#include "graph/build.hpp"
#include "plan/fuse.hpp"
#include "plan/fuse_gradients.hpp"

namespace doppio {
namespace {

/// The time that folding saves in passes over memory, over the time of the kernels that it adds.
double gain(Value x, Value y) {
  constexpr double kElementsPerMicrosecond = 1.4e6, kProductsPerMicrosecond = 8e6;
  constexpr double kLaunchMicroseconds = 45;
  const auto saved = static_cast<double>(6 * y.count() - 4 * x.count());
  const auto products = static_cast<double>(y.dim(1) * x.dim(1) * x.dim(1));
  return saved / kElementsPerMicrosecond /
         (kLaunchMicroseconds + products / kProductsPerMicrosecond);
}

bool is_foldable(const Node& norm, const Node& convolution) {
  const auto* how = std::get_if<op::Convolution>(&convolution.op);
  return how && how->activation.is_identity() && !convolution.input(kShift) &&
         !convolution.input(kResidual) && !std::get<op::BatchNorm>(norm.op).pooled &&
         has_plain_gradients(how->window, how->groups, convolution.inputs[0], norm.inputs[0]);
}

/// What replaces the batch norm's result, mean and variance.
Values folded(const Node& norm, const Node& convolution) {
  const auto& how = std::get<op::BatchNorm>(norm.op);
  const Window& window = std::get<op::Convolution>(convolution.op).window;
  const Value x = convolution.inputs[0], filter = convolution.inputs[kFactor];
  const Value matrix = flatten(filter, 1);
  const int64_t inputs = x.dim(1);

  Graph& graph = x.graph();
  const Values moments =
      graph.add(op::FilterGradient{window}, {x, x}, {{{inputs, inputs}}, {{inputs}}});
  const Value products = matmul(matrix, moments[0], {.stays_wide = true});
  const Tensor vector{{filter.dim(0)}};
  const Values fold =
      graph.add(op::FoldNorm{how.eps},
                {x, matrix, norm.inputs[kFactor], norm.inputs[kShift], moments[1], products},
                {{matrix.shape()}, vector, vector, vector, vector});
  const Value y = emit(op::Convolution{window, 1, how.activation},
                       {x, reshape(fold[0], filter.shape()), fold[1], norm.inputs[kResidual]},
                       norm.outputs[0].shape());
  return {y, fold[2], fold[3]};
}

}  // namespace

void fold_norms(Graph& graph, const Values& kept, double margin) {
  const std::vector<int> uses = graph.count_uses(kept);
  for (Node& node : graph.take_nodes()) {
    const Value sums = std::holds_alternative<op::BatchNorm>(node.op) ? node.inputs[0] : Value{};
    if (!sums || uses[sums.id()] != 1 || !is_foldable(node, sums.producer()) ||
        gain(sums.producer().inputs[0], sums) <= margin) {
      graph.append(std::move(node));
      continue;
    }
    graph.set_origin(sums.producer().origin);
    const Values results = folded(node, sums.producer());
    for (size_t i = 0; i < results.size(); ++i) graph.redirect(results[i], node.outputs[i]);
  }
  graph.prune(kept);
}

}  // namespace doppio
