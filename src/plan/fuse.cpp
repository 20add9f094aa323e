#include "plan/fuse.hpp"

#include "graph/build.hpp"

namespace doppio {
namespace {

/// Whether `operand` broadcasts against `image` with one value for each channel.
bool is_per_channel(Value operand, Value image) {
  return image.rank() >= 2 && operand.shape() == Shape::ones(image.rank()).with(1, image.dim(1));
}

bool halves_by_maximum(const op::Pool& pool) {
  const auto halves = [](const Sweep& sweep) {
    return sweep == Sweep{.in = 2 * sweep.out, .out = sweep.out, .size = 2, .stride = 2};
  };
  return pool.kind == op::Pool::Kind::max && pool.window.is_planar() && halves(pool.window.rows) &&
         halves(pool.window.cols);
}

/// Successive factors are multiplied first, or each would make its own copy of a large filter.
Value scaled(Value x, Value factor) {
  const Node& source = x.producer();
  if (!x.tensor().steady || !formula_of<Multiply>(source.op) ||
      source.inputs[1].shape() != factor.shape()) {
    return x * factor;
  }
  const Value unscaled = source.inputs[0], earlier = source.inputs[1];
  return unscaled * (earlier * factor);
}

/// A node that can absorb others, in the order: factor, shift, residual, activation, pooling.
class Anchor {
 public:
  explicit Anchor(Value result) : result_(result), node_(result.producer()) {}

  bool multiply(Value factor) {
    if (is_active() || !factor.tensor().steady || node_.input(kResidual)) return false;
    if (formula_of<MultiplyAdd>(node_.op) && node_.inputs[kFactor].tensor().steady &&
        node_.inputs[kShift].tensor().steady) {
      node_.inputs[kFactor] = node_.inputs[kFactor] * factor;
    } else if (takes_residual() && is_per_channel(factor, result_)) {
      factor = reshape(factor, {factor.count()});
      Value& old = node_.inputs[kFactor];
      old = old ? scaled(old, align(factor, old, 0)) : factor;
    } else {
      return false;
    }
    if (node_.inputs[kShift]) node_.inputs[kShift] = node_.inputs[kShift] * factor;
    return true;
  }

  bool add(Value term) {
    if (is_active()) return false;
    if (formula_of<Multiply>(node_.op)) {
      node_.op = op::Map{MultiplyAdd{}};
      node_.inputs.push_back(term);
    } else if (formula_of<MultiplyAdd>(node_.op) && term.tensor().steady &&
               node_.inputs[kShift].tensor().steady) {
      node_.inputs[kShift] = node_.inputs[kShift] + term;
    } else if (takes_residual() && is_per_channel(term, result_) && term.tensor().steady) {
      term = reshape(term, {term.count()});
      node_.inputs[kShift] = node_.inputs[kShift] ? node_.inputs[kShift] + term : term;
    } else if (takes_residual() && term.shape() == result_.shape() && !node_.inputs[kResidual]) {
      node_.inputs[kResidual] = term;
    } else {
      return false;
    }
    return true;
  }

  bool activate(const Rectifier& rectifier) {
    if (const auto* add = formula_of<Add>(node_.op); add && add->second == 1) {
      const Value factor = constant(result_.graph(), {}, {add->first});
      node_.op = op::Map{MultiplyAdd{}};
      node_.inputs.insert(node_.inputs.begin() + kFactor, factor);
    }
    if (!activation() || is_active()) return false;
    *activation() = rectifier;
    return true;
  }

  bool pool(const Shape& pooled, Purpose purpose) {
    if (auto* norm = std::get_if<op::BatchNorm>(&node_.op)) {
      if (node_.input(kResidual) || norm->activation.slope < 0 || norm->pooled) return false;
      norm->pooled = true;
      result_.graph().add_output(result_, Tensor{pooled});
      return true;
    }
    // A convolution's gradient would need the sums that pooling drops.
    auto* convolution = std::get_if<op::Convolution>(&node_.op);
    return convolution && purpose == Purpose::inference &&
           !std::exchange(convolution->pooled, true);
  }

 private:
  bool takes_residual() const {
    return std::holds_alternative<op::Convolution>(node_.op) ||
           std::holds_alternative<op::BatchNorm>(node_.op);
  }

  Rectifier* activation() {
    if (auto* convolution = std::get_if<op::Convolution>(&node_.op))
      return &convolution->activation;
    if (auto* norm = std::get_if<op::BatchNorm>(&node_.op)) return &norm->activation;
    auto* map = std::get_if<op::Map>(&node_.op);
    auto* formula = map ? std::get_if<MultiplyAdd>(&map->formula) : nullptr;
    return formula ? &formula->activation : nullptr;
  }

  /// Whether something that is not linear has been absorbed already.
  bool is_active() {
    const auto* convolution = std::get_if<op::Convolution>(&node_.op);
    const auto* norm = std::get_if<op::BatchNorm>(&node_.op);
    return (activation() && !activation()->is_identity()) || (convolution && convolution->pooled) ||
           (norm && norm->pooled);
  }

  Value result_;
  Node& node_;
};

class Fuser {
 public:
  Fuser(Graph& graph, const Values& kept, Purpose purpose)
      : purpose_(purpose), uses_(graph.count_uses(kept)) {}

  /// Tries to let the producer of operand `index` do the node's work.
  bool absorb(const Node& node, size_t index) const {
    const Value x = node.input(index);
    if (!x || uses_[x.id()] != 1 || x.tensor().steady || x != x.producer().outputs[0]) return false;
    Anchor anchor(x);
    if (const auto* pool = std::get_if<op::Pool>(&node.op)) {
      return halves_by_maximum(*pool) && uses_[node.outputs[2].id()] == 0 &&
             anchor.pool(node.outputs[0].shape(), purpose_);
    }
    if (node.outputs.empty() || x.shape() != node.outputs[0].shape()) return false;
    if (const auto* rectifier = formula_of<Rectifier>(node.op)) {
      // The fused gradient goes by the sign of the result, which a negative slope would hide.
      return (purpose_ == Purpose::inference || rectifier->slope >= 0) && rectifier->ceiling > 0 &&
             anchor.activate(*rectifier);
    }
    if (const auto* clip = formula_of<Clip>(node.op)) {
      // The two differ in their gradients at the bounds.
      return purpose_ == Purpose::inference && clip->low == 0 && clip->high > 0 &&
             anchor.activate({0, clip->high});
    }
    if (formula_of<Multiply>(node.op)) return anchor.multiply(node.inputs[1 - index]);
    return is_plain_sum(node.op) && anchor.add(node.inputs[1 - index]);
  }

  /// A batch norm takes a convolution's bias out again, so the bias is added to the mean alone. It
  /// then needs no gradient, and costs 16-bit sums none of their digits.
  bool bypass_bias(const Node& node) const {
    if (!std::holds_alternative<op::BatchNorm>(node.op)) return false;
    Node& source = node.inputs[0].producer();
    const auto* convolution = std::get_if<op::Convolution>(&source.op);
    if (!convolution || !convolution->activation.is_identity() || !source.input(kShift) ||
        uses_[node.inputs[0].id()] != 1) {
      return false;
    }
    std::vector<Tensor> tensors;
    for (const Value y : node.outputs) tensors.push_back(y.tensor());
    Graph& graph = node.inputs[0].graph();
    Values results = graph.add(node.op, node.inputs, tensors);
    results[1] = results[1] + std::exchange(source.inputs[kShift], {});
    for (size_t i = 0; i < results.size(); ++i) graph.redirect(results[i], node.outputs[i]);
    return true;
  }

 private:
  Purpose purpose_;
  std::vector<int> uses_;
};

}  // namespace

void fuse(Graph& graph, const Values& kept, Purpose purpose) {
  graph.prune(kept);
  const Fuser fuser(graph, kept, purpose);
  for (Node& node : graph.take_nodes()) {
    graph.set_origin(node.origin);
    // Of two operands the later is tried first: the other is ready by the time it runs.
    const size_t later = node.input(1) && node.inputs[1].id() > node.inputs[0].id() ? 1 : 0;
    const size_t absorber = fuser.absorb(node, later) ? later : 1 - later;
    if (absorber == later || fuser.absorb(node, absorber)) {
      graph.redirect(node.inputs[absorber], node.outputs[0]);
    } else if (!fuser.bypass_bias(node)) {
      graph.append(std::move(node));
    }
  }
  graph.prune(kept);
}

}  // namespace doppio
