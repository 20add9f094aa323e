#include "plan/sampling.hpp"

#include <algorithm>
#include <map>

#include "graph/build.hpp"
#include "plan/fuse.hpp"

namespace doppio {
namespace {

bool skips_pixels(const Window& window) { return window.is_sampling() && !window.is_pointwise(); }

const op::Convolution* unpooled_convolution(const Node& node) {
  const auto* convolution = std::get_if<op::Convolution>(&node.op);
  return convolution && !convolution->pooled ? convolution : nullptr;
}

Value sample(Value x, const Window& window) {
  return pool(x, {window, op::Pool::Kind::sum}).front();
}

/// The positions of `window` that `sampling` takes.
Window thinned(Window window, const Window& sampling) {
  for (Sweep Window::* axis : {&Window::depth, &Window::rows, &Window::cols}) {
    (window.*axis).out = (sampling.*axis).out;
    (window.*axis).stride *= (sampling.*axis).stride;
  }
  return window;
}

class EarlySampling {
 public:
  EarlySampling(Graph& graph, const Values& kept) : uses_(graph.count_uses(kept)) {}

  bool can_thin(Value x) const {
    return x.id() < std::ssize(uses_) && uses_[x.id()] == 1 && unpooled_convolution(x.producer());
  }

  Value sampled(Value x, const Window& sampling, int depth = 0) const {
    constexpr int kDeepest = 16;  // Bounds the recursion.
    if (!can_thin(x) || depth == kDeepest) return sample(x, sampling);
    Node node = x.producer();
    auto& convolution = std::get<op::Convolution>(node.op);
    if (node.inputs[kResidual])
      node.inputs[kResidual] = sampled(node.inputs[kResidual], sampling, depth + 1);
    if (convolution.window.is_pointwise()) {
      node.inputs[0] = sampled(node.inputs[0], sampling, depth + 1);
      convolution.window = pointwise_window(node.inputs[0]);
    } else {
      convolution.window = thinned(convolution.window, sampling);
    }
    x.graph().set_origin(node.origin);
    return emit(convolution, node.inputs, swept_shape(x.shape(), x.dim(1), sampling));
  }

 private:
  std::vector<int> uses_;
};

}  // namespace

void separate_sampling(Graph& graph, const Values& kept) {
  std::map<int, std::vector<Window>> samplings;  // By the id of their input.
  for (const Node& node : graph.nodes()) {
    const auto* convolution = std::get_if<op::Convolution>(&node.op);
    if (convolution && skips_pixels(convolution->window)) {
      samplings[node.inputs[0].id()].push_back(convolution->window);
    }
  }
  if (samplings.empty()) return;

  const std::vector<int> uses = graph.count_uses(kept);
  std::map<int, Value> samples;
  const auto is_separated = [&](Value x, const Window& window) {
    return std::ranges::count(samplings[x.id()], window) == uses[x.id()] &&
           unpooled_convolution(x.producer());
  };
  for (Node& node : graph.take_nodes()) {
    auto* convolution = std::get_if<op::Convolution>(&node.op);
    if (convolution && is_separated(node.inputs[0], convolution->window)) {
      graph.set_origin(node.origin);
      Value& shared = samples[node.inputs[0].id()];
      if (!shared) shared = sample(node.inputs[0], convolution->window);
      node.inputs[0] = shared;
      convolution->window = pointwise_window(shared);
    }
    graph.append(std::move(node));
  }
}

void sample_early(Graph& graph, const Values& kept) {
  const auto sampling_of = [](const Node& node) {
    const auto* pool = std::get_if<op::Pool>(&node.op);
    const bool samples = pool && pool->kind == op::Pool::Kind::sum && skips_pixels(pool->window);
    return samples ? &pool->window : nullptr;
  };
  if (std::ranges::none_of(graph.nodes(), sampling_of)) return;

  const EarlySampling early(graph, kept);
  for (Node& node : graph.take_nodes()) {
    const Window* sampling = sampling_of(node);
    if (sampling && early.can_thin(node.inputs[0])) {
      graph.set_origin(node.inputs[0].producer().origin);
      graph.redirect(early.sampled(node.inputs[0], *sampling), node.outputs[0]);
    } else {
      graph.append(std::move(node));
    }
  }
  graph.prune(kept);
}

}  // namespace doppio
