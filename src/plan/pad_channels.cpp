#include "plan/pad_channels.hpp"

#include <ranges>

#include "graph/build.hpp"

namespace doppio {
namespace {

/// A vector has an element for each channel.
Shape padded_shape(const Shape& shape) {
  const int axis = shape.rank() == 1 ? 0 : 1;
  return shape.with(axis, round_up(shape[axis], kChannelVector));
}

/// Thinner images have kernels of their own, which read them as they are.
bool is_ragged(Value x) {
  return x.rank() > 2 && x.dim(1) > kChannelVector && x.dim(1) % kChannelVector != 0;
}

bool is_full_convolution(const Node& node) {
  const auto* convolution = std::get_if<op::Convolution>(&node.op);
  return convolution && convolution->groups == 1;
}

template <class... Formulas>
bool maps_with(const Node& node) {
  return (formula_of<Formulas>(node.op) || ...);
}

/// Whether the op treats each channel by itself, and keeps the new ones finite.
bool is_channelwise(const Node& node) {
  if (const auto* convolution = std::get_if<op::Convolution>(&node.op)) {
    return convolution->groups == node.inputs[0].dim(1) &&
           convolution->groups == node.outputs[0].dim(1);
  }
  if (const auto* norm = std::get_if<op::BatchNorm>(&node.op)) return norm->eps > 0;
  if (std::holds_alternative<op::Pool>(node.op)) return !node.input(1);
  if (std::holds_alternative<op::Resize>(node.op)) return true;
  const auto is_aligned = [&](Value x) {
    return x.count() == 1 || x.rank() == node.outputs[0].rank();
  };
  return maps_with<Copy, Affine, Rectifier, Add, Multiply, MultiplyAdd, Maximum, Prelu, Abs,
                   Sigmoid, Tanh, Elu, Swish, Mish, Clip>(node) &&
         std::ranges::all_of(node.inputs, is_aligned);
}

/// Whether operand `index` has the channels of the node's result.
bool shares_channels(const Node& node, size_t index) {
  const Value x = node.inputs[index], y = node.outputs[0];
  if (!x) return false;
  if (std::holds_alternative<op::Map>(node.op)) {
    return x.rank() == y.rank() && x.rank() > 2 && x.dim(1) == y.dim(1);
  }
  if (std::holds_alternative<op::Convolution>(node.op)) {
    return index == 0 ? !is_full_convolution(node) : index != kFactor;
  }
  return index == 0 || std::holds_alternative<op::BatchNorm>(node.op);
}

/// By id, the values whose channels reach a convolution.
std::vector<bool> feeding_convolutions(Graph& graph) {
  std::vector<bool> feeds(graph.value_count());
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (!is_full_convolution(node) && !is_channelwise(node)) continue;
    const bool convolves = std::holds_alternative<op::Convolution>(node.op);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if ((convolves && i == 0) || (feeds[node.outputs[0].id()] && shares_channels(node, i))) {
        feeds[node.inputs[i].id()] = true;
      }
    }
  }
  return feeds;
}

class Padder {
 public:
  Padder(Graph& graph, const Values& kept, Purpose purpose)
      : graph_(graph),
        // In training, a convolution's result has a gradient that convolutions read.
        worthwhile_(purpose == Purpose::training ? std::vector(graph.value_count(), true)
                                                 : feeding_convolutions(graph)),
        is_kept_(graph.value_count()),
        twins_(graph.value_count()) {
    for (const Value value : kept) is_kept_[value.id()] = true;
  }

  void rewrite(Node node) {
    graph_.set_origin(node.origin);
    const bool pads = pads_result(node);
    for (size_t i = 0; pads && i < node.inputs.size(); ++i) {
      Value& x = node.inputs[i];
      if (shares_channels(node, i)) x = twin_of(x) ? twin_of(x) : fit(x, padded_shape(x.shape()));
    }
    if (auto* convolution = std::get_if<op::Convolution>(&node.op)) {
      Value &x = node.inputs[0], &filter = node.inputs[kFactor];
      if (convolution->groups == 1 && twin_of(x)) x = twin_of(x);
      if (convolution->groups > 1 && pads) convolution->groups = static_cast<int>(x.dim(1));
      const int64_t outputs = pads ? round_up(filter.dim(0), kChannelVector) : filter.dim(0);
      filter = fit(filter, filter.shape().with(0, outputs).with(1, x.dim(1) / convolution->groups));
    }
    pads ? append_padded(node) : graph_.append(std::move(node));
  }

 private:
  Value twin_of(Value x) const { return x.id() < std::ssize(twins_) ? twins_[x.id()] : Value{}; }

  bool pads_result(const Node& node) const {
    if (node.outputs.empty() || !is_ragged(node.outputs[0])) return false;
    const bool worthwhile = worthwhile_[node.outputs[0].id()];
    if (is_full_convolution(node)) return worthwhile;
    const auto brings_padding = [&](size_t i) {
      return shares_channels(node, i) && twin_of(node.inputs[i]);
    };
    return is_channelwise(node) &&
           std::ranges::any_of(std::views::iota(0uz, node.inputs.size()), brings_padding) &&
           (worthwhile || std::holds_alternative<op::Convolution>(node.op));
  }

  /// The node's own results are cut from the padded ones, for the users that are left.
  void append_padded(const Node& node) {
    std::vector<Tensor> tensors;
    for (const Value y : node.outputs)
      tensors.push_back({padded_shape(y.shape()), y.tensor().type});
    const Values results = graph_.add(node.op, node.inputs, tensors);
    for (const auto [result, y] : std::views::zip(results, node.outputs)) {
      graph_.append({op::Fit{}, {result}, {y}, node.origin});
    }
    // The gradient of a kept value may be wanted, so its users must go on using it.
    const int id = node.outputs[0].id();
    if (!is_kept_[id]) twins_[id] = results[0];
  }

  Graph& graph_;
  std::vector<bool> worthwhile_, is_kept_;
  Values twins_;  // By id, the same values with padding.
};

}  // namespace

void pad_channels(Graph& graph, const Values& kept, Purpose purpose) {
  Padder padder(graph, kept, purpose);
  for (Node& node : graph.take_nodes()) padder.rewrite(std::move(node));
  graph.prune(kept);
}

}  // namespace doppio
