#include "graph/gradient.hpp"

#include <glog/logging.h>

#include <algorithm>

#include "graph/build.hpp"
#include "graph/resize.hpp"

namespace doppio {
namespace {

/// What an op's gradient rule sees. A rule gives a gradient for each operand that has one, and
/// those that nothing uses are pruned later.
struct Backward {
  const Node& node;
  Values upstream;  ///< For each result; absent where none arrives.

  Value x(size_t index = 0) const { return node.input(index); }
  Value y(size_t index = 0) const { return node.outputs[index]; }
  Value dy() const { return upstream.front(); }
};

/// Ops that only produce data, choose indices or belong to the backward pass themselves.
template <class Other>
Values rule(const Other& /*op*/, const Backward& /*pass*/) {
  return {};
}

Values rule(const op::Reshape& op, const Backward& pass) {
  if (op.stops_gradient) return {};
  return {reshape(pass.dy(), pass.x().shape())};
}

/// The general form reads every operand, so linear formulas, which need fewer, come first.
template <class F>
Values formula_rule(const F& formula, const Backward& pass) {
  if constexpr (std::is_base_of_v<Copy, F>) {
    return {pass.dy()};
  } else if constexpr (std::is_same_v<F, Affine>) {
    return {pass.dy() * formula.scale};
  } else if constexpr (std::is_same_v<F, Add>) {
    return {pass.dy() * formula.first, pass.dy() * formula.second};
  } else if constexpr (std::is_same_v<F, Multiply>) {
    return {pass.dy() * pass.x(1), pass.dy() * pass.x(0)};
  } else if constexpr (Differentiable<F>) {
    Values operands = pass.node.inputs;
    operands.push_back(pass.dy());
    Values gradients(gradient_count(&F::gradient));
    for (int i = 0; i < std::ssize(gradients); ++i) gradients[i] = apply({formula, i}, operands);
    return gradients;
  } else {
    return {};
  }
}

Values rule(const op::Map& op, const Backward& pass) {
  Values gradients =
      std::visit([&](const auto& formula) { return formula_rule(formula, pass); }, op.formula);
  for (size_t i = 0; i < gradients.size(); ++i) {
    gradients[i] = reduce(gradients[i], pass.x(i).shape());
  }
  return gradients;
}

Values rule(const op::Reduce& op, const Backward& pass) {
  if (!pass.dy()) return {};
  const Value dy = pass.dy() * op.scale;
  switch (op.kind) {
    case op::Reduce::Kind::sum:
      return {broadcast(dy, pass.x().shape())};
    case op::Reduce::Kind::square_sum:
      return {pass.x() * (dy * 2)};
    case op::Reduce::Kind::exp_sum:
      return {map(ExpShare{}, pass.x(), pass.y(0), pass.y(1)) * (dy * pass.y(0))};
    case op::Reduce::Kind::max:
      break;
  }
  // Equal maxima share the gradient.
  const Value is_maximum = map(Equal{}, pass.y(), pass.x() * op.scale);
  return {is_maximum * map(Ratio{}, dy, reduce(is_maximum, dy.shape()))};
}

Values rule(const op::Permute& op, const Backward& pass) {
  std::vector<int> inverse(op.order.size());
  for (int axis = 0; axis < std::ssize(inverse); ++axis) inverse[op.order[axis]] = axis;
  return {permute(pass.dy(), inverse)};
}

Values rule(const op::Concat& op, const Backward& pass) {
  std::vector<int64_t> extents;
  for (const Value part : pass.node.inputs) extents.push_back(part.dim(op.axis));
  return split(pass.dy(), op.axis, extents);
}

Values rule(const op::Split& op, const Backward& pass) {
  Values parts = pass.upstream;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i]) parts[i] = filled(pass.x().graph(), pass.y(i).shape(), 0);
  }
  return {concat(parts, op.axis)};
}

Values rule(const op::Fit& /*op*/, const Backward& pass) {
  return {fit(pass.dy(), pass.x().shape())};
}

Values rule(const op::Gather& op, const Backward& pass) {
  return {scatter(pass.dy(), pass.x(1), pass.x().dim(op.axis), {op.axis})};
}

Values rule(const op::Scatter& op, const Backward& pass) {
  const Value indices = pass.x(1), dx = gather(pass.dy(), indices, op.axis);
  if (!op.overwrites) return {dx};
  // A row that a later one overwrote has no effect.
  const Value numbers = broadcast(numbers_along(indices, -1), indices.shape());
  const Value last = gather(scatter(numbers, indices, pass.y().dim(op.axis), op), indices, op.axis);
  return {dx * align(map(Equal{}, numbers, last), dx, 0)};
}

Values rule(const op::MatMul& op, const Backward& pass) {
  const Value a = pass.x(0), b = pass.x(1), dy = pass.dy();
  return {op.transpose_a ? matmul(b, dy, {op.transpose_b, true})
                         : matmul(dy, b, {false, !op.transpose_b}),
          op.transpose_b ? matmul(dy, a, {true, op.transpose_a})
                         : matmul(a, dy, {!op.transpose_a, false})};
}

Values rule(const op::Convolution& op, const Backward& pass) {
  CHECK(!op.pooled && op.activation.slope >= 0) << "fused for inference only";
  // With a slope that is not negative, the result is on the same side of each kink as the sum was.
  const Value dy =
      op.activation.is_identity() ? pass.dy() : apply({op.activation, 0}, {pass.y(), pass.dy()});
  const Value filter = pass.x(1);
  const Shape per_channel = Shape::ones(dy.rank()).with(1, dy.dim(1));
  const Value dfilter = filter_gradient(pass.x(), dy, filter.shape(), op.window, op.groups);
  return {data_gradient(dy, filter, op.window, op.groups), dfilter,
          reshape(reduce(dy, per_channel), {dy.dim(1)}), dy};
}

Values rule(const op::DataGradient& op, const Backward& pass) {
  const Value filter = pass.x(1);
  return {convolve(pass.dy(), filter, op.window, op.groups),
          filter_gradient(pass.dy(), pass.x(), filter.shape(), op.window, op.groups)};
}

Values rule(const op::Pool& op, const Backward& pass) {
  if (!pass.dy()) return {};
  const bool sums = op.kind == op::Pool::Kind::sum;
  const Value taps = sums || op.kind == op::Pool::Kind::average ? Value{} : pass.y(1);
  return {emit(op::PoolGradient{op.window, sums}, {pass.dy(), taps}, pass.x().shape())};
}

Values rule(const op::Resize& op, const Backward& pass) {
  return {resize_gradient(pass.dy(), op.mode, pass.x().shape())};
}

Values rule(const op::RegionPool& op, const Backward& pass) {
  const Value maxima = op.binning.aligned ? Value{} : pass.y(1);
  return {
      emit(op::RegionPoolGradient{op.binning}, {pass.dy(), pass.x(1), maxima}, pass.x().shape())};
}

/// With z = triangle x - centre for each point and component, the gradient at z is -dy z.
Values rule(const op::LogGaussians& /*op*/, const Backward& pass) {
  const Value x = pass.x(0), columns = flatten(permute(pass.x(1), {1, 0, 2}), 1);
  const int64_t n = x.dim(0), d = x.dim(1), k = pass.y().dim(1);
  const Value dz =
      (pass.x(2) - reshape(matmul(x, columns), {n, d, k})) * reshape(pass.dy(), {n, 1, k});
  const Value dcolumns = reshape(matmul(x, flatten(dz, 1), {true, false}), {d, d, k});
  return {matmul(flatten(dz, 1), columns, {false, true}), permute(dcolumns, {1, 0, 2}),
          reduce(dz, {d, k}, {.scale = -1}), reduce(pass.dy(), {k})};
}

Values rule(const op::BatchNorm& op, const Backward& pass) {
  if (!pass.dy()) return {};
  const bool needs_y = pass.x(3) && !op.activation.is_identity();
  const Value y = op.pooled ? pass.y(4) : needs_y ? pass.y() : Value{};
  const Tensor image{pass.x().shape()}, per_channel{pass.y(1).shape()};
  // A residual block's output has two users. The kernel adds their gradients on its way.
  Values terms{pass.dy(), Value{}};
  const Node& total = pass.dy().producer();
  if (pass.x(3) && is_plain_sum(total.op) && total.inputs[0].shape() == total.inputs[1].shape()) {
    terms = total.inputs;
  }
  Values gradients = pass.x().graph().add(
      op::BatchNormGradient{op},
      {terms[0], pass.x(), y, pass.y(1), pass.y(2), pass.y(3), pass.x(2), terms[1]},
      {image, per_channel, per_channel, image});
  if (op.activation.is_identity() && !terms[1]) gradients[3] = pass.dy();
  return gradients;
}

Values rule(const op::FoldNorm& op, const Backward& pass) {
  const Value x = pass.x(0), filter = pass.x(1), dbias = pass.upstream[1];
  const Tensor matrix{filter.shape()}, vector{dbias.shape()};
  const Values parts = x.graph().add(
      op::FoldNormGradient{op.eps},
      {x, filter, pass.dy(), dbias, pass.x(4), pass.x(5), pass.y(2), pass.y(3), pass.y(4)},
      {matrix, vector, matrix, vector});
  const auto times_filter = [&](Value part, const Shape& shape) {
    const Value columns = reshape(part, {filter.dim(0), part.count() / filter.dim(0)});
    return reshape(matmul(columns, filter, {.transpose_a = true, .stays_wide = true}), shape);
  };
  const int64_t inputs = x.dim(1);
  const Value mixing = times_filter(parts[2], Shape{inputs, inputs} + Shape::ones(x.rank() - 2));
  const Value dx = emit(op::Convolution{pointwise_window(x)},
                        {x, mixing, times_filter(parts[3], {inputs}), {}}, x.shape());
  return {dx, parts[0], parts[1], dbias};
}

Values rule(const op::Lrn& op, const Backward& pass) {
  return {emit(op::LrnGradient{op}, {pass.dy(), pass.x()}, pass.x().shape())};
}

Values rule(const op::YoloLoss& /*op*/, const Backward& pass) {
  return {reshape(pass.y(1) * pass.dy(), pass.x().shape())};
}

}  // namespace

Values differentiate(Graph& graph, const std::vector<Seed>& seeds, const Values& wanted) {
  // Only what lies downstream of a wanted value takes part.
  std::vector<bool> active(graph.value_count());
  const auto is_active = [&](Value x) { return x && active[x.id()]; };
  for (const Value value : wanted) active[value.id()] = true;
  for (const Node& node : graph.nodes()) {
    if (std::ranges::none_of(node.inputs, is_active)) continue;
    for (const Value output : node.outputs) active[output.id()] = true;
  }

  Values gradients(graph.value_count());
  const auto accumulate = [&](Value x, Value gradient) {
    if (!is_active(x) || !gradient) return;
    Value& total = gradients[x.id()];
    total = total ? total + gradient : gradient;
  };
  const auto gradients_of = [&](const Values& values) {
    Values found;
    for (const Value value : values) found.push_back(gradients[value.id()]);
    return found;
  };

  const size_t forward_nodes = graph.nodes().size();
  for (const Seed& seed : seeds) accumulate(seed.value, seed.gradient);
  for (size_t index = forward_nodes; index-- > 0;) {
    const Node& node = graph.nodes()[index];
    const Backward pass{node, gradients_of(node.outputs)};
    if (std::ranges::none_of(pass.upstream, &Value::operator bool)) continue;
    graph.set_origin(node.origin);
    const Values given = std::visit([&](const auto& op) { return rule(op, pass); }, node.op);
    for (size_t i = 0; i < given.size(); ++i) accumulate(node.input(i), given[i]);
  }
  return gradients_of(wanted);
}

}  // namespace doppio
