#include "plan/fuse_gradients.hpp"

#include <map>

#include "plan/fuse.hpp"

namespace doppio {
namespace {

/// The activation of a convolution or a data gradient, if that is still linear.
Rectifier* free_activation(Node& node) {
  Rectifier* activation = nullptr;
  if (auto* backward = std::get_if<op::DataGradient>(&node.op)) activation = &backward->activation;
  if (auto* forward = std::get_if<op::Convolution>(&node.op); forward && !forward->pooled) {
    activation = &forward->activation;
  }
  return activation && activation->is_identity() && !node.input(kGate) ? activation : nullptr;
}

const Rectifier* gate_of(const Node& node) {
  const auto* map = std::get_if<op::Map>(&node.op);
  const auto* gate = map && map->gradient_of == 0 ? std::get_if<Rectifier>(&map->formula) : nullptr;
  return gate && (gate->slope == 0 || gate->ceiling == kInfinity) && gate->slope >= 0 ? gate
                                                                                      : nullptr;
}

class GradientFuser {
 public:
  explicit GradientFuser(Graph& graph) : graph_(graph), uses_(graph.count_uses()) {}

  /// Tries to let an earlier node do this one's work.
  bool absorb(const Node& node) {
    if (const Rectifier* gate = gate_of(node)) return attach(node, 1, kGate, *gate);
    if (is_plain_sum(node.op)) {
      // The later operand is tried first: the other is ready by the time it runs.
      const size_t later = node.inputs[1].id() > node.inputs[0].id() ? 1 : 0;
      return attach(node, later, kResidual) || attach(node, 1 - later, kResidual);
    }
    if (const auto* gradient = std::get_if<op::FilterGradient>(&node.op)) {
      if (has_plain_gradients(gradient->window, gradient->groups, node.inputs[0], node.inputs[1])) {
        filter_gradients_[node.inputs[1].id()] = node.outputs[0];
      }
    }
    return absorb_bias_gradient(node);
  }

 private:
  /// Gives the node's other operand to the producer of operand `index`.
  bool attach(const Node& node, size_t index, size_t role, Rectifier activation = {}) {
    const Value x = node.inputs[index], other = node.inputs[1 - index];
    Node& producer = x.producer();
    Rectifier* own = free_activation(producer);
    if (!own || uses_[x.id()] != 1 || other.shape() != x.shape() || producer.input(role)) {
      return false;
    }
    *own = activation;
    producer.inputs.resize(kGate + 1);
    producer.inputs[role] = other;
    graph_.redirect(x, node.outputs[0]);
    return true;
  }

  bool absorb_bias_gradient(const Node& node) {
    const auto* how = std::get_if<op::Reduce>(&node.op);
    if (!how || how->kind != op::Reduce::Kind::sum || how->scale != 1) return false;
    const Value dy = node.inputs[0], sums = node.outputs[0];
    const auto found = filter_gradients_.find(dy.id());
    if (found == filter_gradients_.end() || found->second.producer().outputs.size() > 1 ||
        sums.shape() != Shape::ones(dy.rank()).with(1, dy.dim(1))) {
      return false;
    }
    graph_.add_output(found->second, sums);
    return true;
  }

  Graph& graph_;
  std::vector<int> uses_;
  std::map<int, Value> filter_gradients_;  // By the id of their dy.
};

/// Whether one kernel can give both gradients of the convolution that reads `x`.
bool has_joint_gradients(const op::FilterGradient& gradient, Value x, Value dy) {
  const Window& window = gradient.window;
  return (window.is_square(3, 1) || window.is_square(3, 2)) && gradient.groups == x.dim(1) &&
         gradient.groups == dy.dim(1) && gradient.groups % kChannelVector == 0 &&
         std::max(x.count(), dy.count()) < INT_MAX;
}

/// Lets a depthwise data gradient give the filter's too, from the same reading of dy and x.
void join_depthwise_gradients(Graph& graph) {
  std::map<int, Node*> filter_gradients;  // By the id of their dy.
  for (Node& node : graph.nodes()) {
    const auto* gradient = std::get_if<op::FilterGradient>(&node.op);
    if (gradient && has_joint_gradients(*gradient, node.inputs[0], node.inputs[1])) {
      filter_gradients.emplace(node.inputs[1].id(), &node);
    }
  }
  // A deconvolution looks the same, but its "x" is a gradient that comes after it.
  std::vector<bool> is_ready(graph.value_count());
  for (Node& node : graph.nodes()) {
    for (const Value y : node.outputs) is_ready[y.id()] = true;
    const auto* how = std::get_if<op::DataGradient>(&node.op);
    if (!how || node.input(kResidual) || node.outputs.size() > 1 ||
        !filter_gradients.contains(node.inputs[0].id()))
      continue;
    const Node& other = *filter_gradients.at(node.inputs[0].id());
    const auto& gradient = std::get<op::FilterGradient>(other.op);
    const Value x = other.inputs[0];
    if (how->window != gradient.window || how->groups != gradient.groups ||
        node.outputs[0].shape() != x.shape() || !is_ready[x.id()] || x == node.outputs[0] ||
        (node.input(kGate) && node.input(kGate) != x)) {
      continue;
    }
    // Without an activation, a gate lets everything pass.
    node.inputs.resize(kGate + 1);
    node.inputs[kGate] = x;
    graph.add_output(node.outputs[0], other.outputs[0]);
    filter_gradients.erase(node.inputs[0].id());
  }
  graph.prune();
}

}  // namespace

bool has_plain_gradients(const Window& window, int groups, Value x, Value y) {
  constexpr int64_t kMostPixels = 1 << 29;
  return window.is_pointwise() && window.is_planar() && groups == 1 &&
         x.dim(1) % kChannelVector == 0 && y.dim(1) % kChannelVector == 0 &&
         x.count() / x.dim(1) < kMostPixels;
}

void fuse_gradients(Graph& graph) {
  GradientFuser fuser(graph);
  for (Node& node : graph.take_nodes()) {
    if (!fuser.absorb(node)) graph.append(std::move(node));
  }
  graph.prune();
  join_depthwise_gradients(graph);
}

}  // namespace doppio
