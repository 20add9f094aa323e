#pragma once

#include "graph/graph.hpp"

// The functions with which layers emit ops. Each checks its operands' shapes and throws an Error.
namespace doppio {

Value read(Graph& graph, SharedBuffer buffer, Shape shape, op::Read::Changes changes,
           Type type = Type::f32);
void write(Value x, SharedBuffer buffer);
Value constant(Graph& graph, Shape shape, std::vector<float> values);
Value filled(Graph& graph, const Shape& shape, float value);
/// 0, 1, 2... along `axis` of `like`, in a shape that broadcasts against it.
Value numbers_along(Value like, int axis);

Value reshape(Value x, Shape shape);
/// A matrix whose rows are the axes before `axis`.
Value flatten(Value x, int axis);
/// `x` with axes of extent 1 around its own, so that they meet `like`'s from `axis` on.
Value align(Value x, Value like, int axis);
/// `x`, but no gradient flows back through it.
Value detach(Value x);
Value permute(Value x, std::vector<int> order);
Value broadcast(Value x, const Shape& shape);
Value concat(const Values& parts, int axis);
Values split(Value x, int axis, std::vector<int64_t> extents);
Value slice(Value x, int axis, int64_t first, int64_t count);
/// op::Fit.
Value fit(Value x, Shape shape);
Value gather(Value table, Value indices, int axis = 0);
/// The inverse of a gather from a table of `extent` rows.
Value scatter(Value rows, Value indices, int64_t extent, op::Scatter how = {});

Value apply(const op::Map& map, Values operands);
template <class F, class... Operands>
Value map(F formula, Operands... operands) {
  static_assert(sizeof...(Operands) == kArity<F>);
  return doppio::apply(op::Map{formula}, Values{operands...});
}
Value affine(Value x, float scale, float shift = 0);
inline Value widen(Value x) { return map(Widen{}, x); }
inline Value operator+(Value a, Value b) { return map(Add{}, a, b); }
inline Value operator-(Value a, Value b) { return map(Add{1, -1}, a, b); }
inline Value operator*(Value a, Value b) { return map(Multiply{}, a, b); }
inline Value operator*(Value x, float scale) { return affine(x, scale); }
inline Value operator+(Value x, float shift) { return affine(x, 1, shift); }

/// Reduces `x` to `shape`, which must broadcast to x's own.
Value reduce(Value x, const Shape& shape, op::Reduce how = {});
inline Value sum(Value x, float scale = 1) { return reduce(x, {}, {.scale = scale}); }
Value mean(Value x, const Shape& shape);
Value softmax(Value x, int axis);
/// log(sum(e^x)) along `axis`, which is kept.
Value log_sum_exp(Value x, int axis);
/// The indices and the values.
Values top_k(Value x, int axis, int64_t k);

Value matmul(Value a, Value b, op::MatMul how = {});

/// The window of one sweep for each of a tensor's axes after the second.
Window make_window(const std::vector<Sweep>& sweeps);
/// The window that leaves each pixel of `x` where it is.
Window pointwise_window(Value x);
Value convolve(Value x, Value filter, const Window& window, int groups);
Value data_gradient(Value dy, Value filter, const Window& window, int groups);
Value filter_gradient(Value x, Value dy, const Shape& filter, const Window& window, int groups);
/// The results of op::Pool.
Values pool(Value x, const op::Pool& how, Value guide = {});
/// What each window covers: channel c * taps + t of the result is tap t of channel c.
Value unfold(Value x, const Window& window);
/// The shape of a batch of `channels` with the extents that `window` gives.
Shape swept_shape(const Shape& input, int64_t channels, const Window& window);
/// The results of op::BatchNorm.
Values batch_norm(Value x, float eps);

/// op::LogGaussians, for any number of components.
Value log_gaussians(Value x, Value triangles, Value centres, Value offsets);

/// Appends an op with one result.
Value emit(Op op, Values inputs, Shape shape);

}  // namespace doppio
