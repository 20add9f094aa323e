#include "graph/build.hpp"

#include <algorithm>
#include <numeric>

#include "doppio/error.hpp"

namespace doppio {
namespace {

Shape padded_to(const Shape& shape, int rank) { return Shape::ones(rank - shape.rank()) + shape; }

Shape common_shape(const Shape& a, const Shape& b) {
  const int rank = std::max(a.rank(), b.rank());
  const Shape other = padded_to(b, rank);
  Shape common = padded_to(a, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (common[axis] == 1) common = common.with(axis, other[axis]);
    require(other[axis] == 1 || other[axis] == common[axis], "the shapes ", a, " and ", b,
            " do not fit together");
  }
  return common;
}

Shape image_shape(const Shape& like, int64_t channels, const Shape& extents) {
  return Shape{like[0], channels} + extents.from(extents.rank() - (like.rank() - 2));
}

Values exp_sum(Value x, int axis) {
  const Tensor reduced{x.shape().with(axis, 1)};
  return x.graph().add(op::Reduce{op::Reduce::Kind::exp_sum}, {x}, {reduced, reduced});
}

}  // namespace

Value emit(Op op, Values inputs, Shape shape) {
  Graph& graph = inputs.front().graph();
  return graph.add(std::move(op), std::move(inputs), {{std::move(shape)}}).front();
}

Value read(Graph& graph, SharedBuffer buffer, Shape shape, op::Read::Changes changes, Type type) {
  return graph.add(op::Read{std::move(buffer), changes}, {}, {{std::move(shape), type}}).front();
}

void write(Value x, SharedBuffer buffer) { x.graph().add(op::Write{std::move(buffer)}, {x}, {}); }

Value constant(Graph& graph, Shape shape, std::vector<float> values) {
  return read(graph, make_buffer(std::move(values)), std::move(shape), op::Read::Changes::rarely);
}

Value filled(Graph& graph, const Shape& shape, float value) {
  return broadcast(constant(graph, {}, {value}), shape);
}

Value numbers_along(Value like, int axis) {
  std::vector<float> numbers(like.dim(axis));
  std::iota(numbers.begin(), numbers.end(), 0.f);
  return align(constant(like.graph(), {like.dim(axis)}, std::move(numbers)), like, axis);
}

Value reshape(Value x, Shape shape) {
  require(shape.count() == x.count(), "a blob of shape ", x.shape(), " cannot become ", shape);
  // Weights skip an earlier reshape. One that keeps the shape is there to stop or show a gradient.
  const Node& earlier = x.producer();
  if (std::holds_alternative<op::Reshape>(earlier.op) && x.tensor().steady &&
      earlier.inputs[0].shape() != x.shape()) {
    x = earlier.inputs[0];
  }
  return shape == x.shape() ? x : emit(op::Reshape{}, {x}, std::move(shape));
}

Value flatten(Value x, int axis) {
  axis = x.shape().canonical(axis);
  return reshape(x, {x.shape().count(0, axis), x.shape().count_from(axis)});
}

Value align(Value x, Value like, int axis) {
  if (x.rank() == 0) return x;
  const int first = like.shape().canonical(axis);
  const int last = first + x.rank();
  require(last <= like.rank() && like.shape().slice(first, last) == x.shape(), "the shape ",
          x.shape(), " does not match ", like.shape(), " from axis ", first, " on");
  return reshape(x, Shape::ones(first) + x.shape() + Shape::ones(like.rank() - last));
}

Value detach(Value x) { return emit(op::Reshape{.stops_gradient = true}, {x}, x.shape()); }

Value permute(Value x, std::vector<int> order) {
  if (std::ranges::is_sorted(order)) return x;
  Shape shape;
  for (const int axis : order) shape = shape + Shape{x.dim(axis)};
  return emit(op::Permute{std::move(order)}, {x}, shape);
}

Value broadcast(Value x, const Shape& shape) {
  return x.count() == shape.count() ? reshape(x, shape) : emit(op::Map{Copy{}}, {x}, shape);
}

Value concat(const Values& parts, int axis) {
  const Shape& first = parts.front().shape();
  axis = first.canonical(axis);
  if (parts.size() == 1) return parts.front();
  int64_t total = 0;
  for (const Value part : parts) {
    require(part.rank() == first.rank() && part.shape().with(axis, first[axis]) == first,
            "the shapes ", first, " and ", part.shape(), " may differ only in axis ", axis);
    total += part.dim(axis);
  }
  return emit(op::Concat{axis}, parts, first.with(axis, total));
}

Values split(Value x, int axis, std::vector<int64_t> extents) {
  if (extents.size() == 1) return {x};
  std::vector<Tensor> parts;
  parts.reserve(extents.size());
  for (const int64_t extent : extents) parts.push_back({x.shape().with(axis, extent)});
  return x.graph().add(op::Split{x.shape().canonical(axis), std::move(extents)}, {x}, parts);
}

Value slice(Value x, int axis, int64_t first, int64_t count) {
  const int64_t rest = x.dim(axis) - first - count;
  require(rest >= 0, count, " elements from ", first, " on do not fit in axis ", axis, " of ",
          x.shape());
  return count == x.dim(axis) ? x : split(x, axis, {first, count, rest})[1];
}

Value fit(Value x, Shape shape) {
  return shape == x.shape() ? x : emit(op::Fit{}, {x}, std::move(shape));
}

Value gather(Value table, Value indices, int axis) {
  return emit(op::Gather{axis}, {table, indices}, indices.shape() + table.shape().from(axis + 1));
}

Value scatter(Value rows, Value indices, int64_t extent, op::Scatter how) {
  const Shape& shape = rows.shape();
  return emit(how, {rows, indices},
              shape.slice(0, how.axis) + Shape{extent} + shape.from(indices.rank()));
}

Value apply(const op::Map& map, Values operands) {
  Shape shape;
  for (const Value operand : operands) shape = common_shape(shape, operand.shape());
  return emit(map, std::move(operands), shape);
}

Value affine(Value x, float scale, float shift) {
  return scale == 1 && shift == 0 ? x : map(Affine{scale, shift}, x);
}

Value reduce(Value x, const Shape& shape, op::Reduce how) {
  if (x.count() == shape.count() && how.kind == op::Reduce::Kind::sum) {
    return reshape(x * how.scale, shape);
  }
  return reshape(emit(how, {x}, padded_to(shape, x.rank())), shape);
}

Value mean(Value x, const Shape& shape) {
  return reduce(x, shape,
                {.scale = static_cast<float>(shape.count()) / static_cast<float>(x.count())});
}

Value softmax(Value x, int axis) {
  const Values terms = exp_sum(x, axis);
  return map(ExpShare{}, x, terms[0], terms[1]);
}

Value log_sum_exp(Value x, int axis) {
  const Values terms = exp_sum(x, axis);
  return map(Log{}, terms[0]) + terms[1];
}

Values top_k(Value x, int axis, int64_t k) {
  require(k >= 1 && k <= x.dim(axis), "top_k (", k, ") must be between 1 and ", x.dim(axis));
  const Tensor result{x.shape().with(axis, k)};
  return x.graph().add(op::TopK{x.shape().canonical(axis)}, {x}, {result, result});
}

Value matmul(Value a, Value b, op::MatMul how) {
  const int a_depth = how.transpose_a ? 0 : 1;
  const int b_depth = how.transpose_b ? 1 : 0;
  require(a.dim(a_depth) == b.dim(b_depth), "the matrices ", a.shape(), " and ", b.shape(),
          " cannot be multiplied");
  return emit(how, {a, b}, {a.dim(1 - a_depth), b.dim(1 - b_depth)});
}

Window make_window(const std::vector<Sweep>& sweeps) {
  require(sweeps.size() <= 3, "a window may have up to 3 spatial axes, not ", sweeps.size());
  std::vector<Sweep> all(3 - sweeps.size());
  all.append_range(sweeps);
  return {all[0], all[1], all[2]};
}

Window pointwise_window(Value x) {
  std::vector<Sweep> sweeps;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const int extent = static_cast<int>(x.dim(axis));
    sweeps.push_back({extent, extent});
  }
  return make_window(sweeps);
}

Shape swept_shape(const Shape& input, int64_t channels, const Window& window) {
  return image_shape(input, channels, {window.depth.out, window.rows.out, window.cols.out});
}

Value convolve(Value x, Value filter, const Window& window, int groups) {
  return emit(op::Convolution{window, groups}, {x, filter, {}, {}},
              swept_shape(x.shape(), filter.dim(0), window));
}

Value data_gradient(Value dy, Value filter, const Window& window, int groups) {
  const Shape extents{window.depth.in, window.rows.in, window.cols.in};
  return emit(op::DataGradient{window, groups}, {dy, filter},
              image_shape(dy.shape(), filter.dim(1) * groups, extents));
}

Value filter_gradient(Value x, Value dy, const Shape& filter, const Window& window, int groups) {
  return emit(op::FilterGradient{window, groups}, {x, dy}, filter);
}

Values pool(Value x, const op::Pool& how, Value guide) {
  const Shape shape = swept_shape(x.shape(), x.dim(1), how.window);
  const Type tap_type = how.window.taps() < 256 ? Type::u8 : Type::f32;
  return x.graph().add(how, {x, guide}, {{shape}, {shape, tap_type}, {shape}});
}

/// A depthwise convolution in which each filter picks one tap.
Value unfold(Value x, const Window& window) {
  const int64_t channels = x.dim(1), taps = window.taps();
  const Value ones = filled(x.graph(), {channels, taps, taps}, 1);
  const Value picks = map(WhereSame{}, ones, numbers_along(ones, 1), numbers_along(ones, 2));
  const Shape kernel{window.depth.size, window.rows.size, window.cols.size};
  const Value filter = reshape(picks, image_shape(x.shape().with(0, channels * taps), 1, kernel));
  return convolve(x, filter, window, static_cast<int>(channels));
}

Values batch_norm(Value x, float eps) {
  const Tensor per_channel{{x.dim(1)}};
  return x.graph().add(op::BatchNorm{eps}, {x, {}, {}, {}},
                       {{x.shape()}, per_channel, per_channel, per_channel});
}

Value log_gaussians(Value x, Value triangles, Value centres, Value offsets) {
  const int64_t used = offsets.count(), all = round_up(used, op::LogGaussians::kGroup);
  const auto padded = [&](Value table) {
    if (all == used) return table;
    return concat({table, filled(x.graph(), table.shape().with(-1, all - used), 0)}, -1);
  };
  const Values operands{x, padded(triangles), padded(centres), padded(offsets)};
  return slice(emit(op::LogGaussians{}, operands, {x.dim(0), all}), 1, 0, used);
}

}  // namespace doppio
