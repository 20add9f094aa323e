#include "graph/task.hpp"

#include "doppio/error.hpp"

namespace doppio {
namespace {

bool is_convolution(const Op& op) {
  return std::holds_alternative<op::Convolution>(op) ||
         std::holds_alternative<op::DataGradient>(op) ||
         std::holds_alternative<op::FilterGradient>(op);
}

template <class Conv>
ConvProblem problem_between(const Conv& op, const Tensor& x, const Tensor& y) {
  return {.type = x.type,
          .batch = static_cast<int>(x.shape[0]),
          .groups = op.groups,
          .in_channels = static_cast<int>(x.shape[1]),
          .out_channels = static_cast<int>(y.shape[1]),
          .window = op.window,
          .in_pitch = static_cast<int>(x.pitch()),
          .out_pitch = static_cast<int>(y.pitch())};
}

}  // namespace

bool Task::has_input(size_t index) const { return index < inputs.size() && inputs[index]; }

ConvProblem Task::conv_problem() const {
  ConvProblem problem;
  if (const auto* forward = std::get_if<op::Convolution>(&op)) {
    problem = problem_between(*forward, *inputs[0], *outputs[0]);
    problem.activation = forward->activation;
    problem.pooled = forward->pooled;
    problem.allow_bf16 = allow_bf16;
    problem.constant_filter = inputs[1]->steady && !inputs[0]->steady;
  } else if (const auto* backward = std::get_if<op::DataGradient>(&op)) {
    problem = problem_between(*backward, *outputs[0], *inputs[0]);
    problem.activation = backward->activation;
    problem.has_filter_gradient = outputs.size() > 1;
    problem.constant_filter = inputs[1]->steady && !inputs[0]->steady;
  } else {
    problem = problem_between(std::get<op::FilterGradient>(op), *inputs[0], *inputs[1]);
  }
  problem.has_bias = has_input(2) || (outputs.size() > 1 && !problem.has_filter_gradient);
  problem.has_residual = has_input(3);
  problem.has_gate = has_input(4);
  problem.allow_tf32 = allow_tf32;
  return problem;
}

MatrixProblem Task::matrix_problem() const {
  const auto& product = std::get<op::MatMul>(op);
  return {.type = inputs[0]->type,
          .rows = outputs[0]->shape[0],
          .cols = outputs[0]->shape[1],
          .depth = inputs[0]->shape[product.transpose_a ? 0 : 1],
          .transpose_a = product.transpose_a,
          .transpose_b = product.transpose_b,
          .constant_b = inputs[1]->steady,
          .allow_tf32 = allow_tf32};
}

std::string Task::name() const {
  if (const auto* map = std::get_if<op::Map>(&op)) {
    return text(std::visit([](const auto& formula) { return formula.kName; }, map->formula),
                map->gradient_of < 0 ? "" : " gradient");
  }
  const auto part = [](bool present, const char* name) { return present ? name : ""; };
  if (is_convolution(op)) {
    const ConvProblem conv = conv_problem();
    return text(traits(op).name, part(conv.has_bias, "+bias"), part(conv.has_residual, "+add"),
                part(!conv.activation.is_identity(), conv.has_gate ? "+gate" : "+relu"),
                part(conv.pooled, "+pool"), part(conv.has_filter_gradient, "+filter"));
  }
  if (const auto* norm = std::get_if<op::BatchNorm>(&op)) {
    return text("batch norm", part(inputs[1].has_value(), "+scale"),
                part(inputs[3].has_value(), "+add"), part(!norm->activation.is_identity(), "+relu"),
                part(norm->pooled, "+pool"));
  }
  return traits(op).name;
}

std::string Task::signature() const {
  std::string signature = name();
  for (const auto& tensors : {inputs, outputs}) {
    for (const auto& tensor : tensors) {
      if (tensor) signature += text(", ", *tensor, tensor->steady ? " steady" : "");
    }
  }
  if (is_convolution(op)) {
    const Window window = conv_problem().window;
    for (const Sweep& sweep : {window.depth, window.rows, window.cols}) {
      signature += text(", s", sweep.stride, "p", sweep.pad, "d", sweep.dilation);
    }
  } else if (const auto* product = std::get_if<op::MatMul>(&op)) {
    signature += text(", ", product->transpose_a ? 't' : 'n', product->transpose_b ? 't' : 'n');
  }
  if (alone) signature += ", alone";
  return signature + (allow_tf32 ? ", tf32" : allow_bf16 ? ", bf16" : "");
}

double Task::operations() const {
  if (is_convolution(op)) {
    const ConvProblem problem = conv_problem();
    return 2.0 * problem.batch * static_cast<double>(problem.window.out_pixels()) *
           static_cast<double>(problem.filter_count());
  }
  if (!std::holds_alternative<op::MatMul>(op)) return 0;
  return 2.0 * static_cast<double>(outputs[0]->shape.count()) *
         static_cast<double>(matrix_problem().depth);
}

}  // namespace doppio
