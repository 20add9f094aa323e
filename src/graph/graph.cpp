#include "graph/graph.hpp"

#include <algorithm>

namespace doppio {

Values Graph::add(Op op, Values inputs, std::vector<Tensor> outputs) {
  Values results;
  for (Tensor& tensor : outputs) {
    tensor.shape.count();  // Throws for an impossible shape while its layer is still known.
    results.emplace_back(*this, static_cast<int>(tensors_.size()));
    tensors_.push_back(std::move(tensor));
  }
  append({std::move(op), std::move(inputs), results, origin_});
  return results;
}

void Graph::append(Node node) {
  const auto* read = std::get_if<op::Read>(&node.op);
  const bool steady =
      read ? read->changes == op::Read::Changes::rarely
           : std::ranges::all_of(node.inputs, [](Value x) { return !x || x.tensor().steady; });
  producers_.resize(tensors_.size());
  for (const Value output : node.outputs) {
    if (!output) continue;
    output.tensor().steady = steady;
    producers_[output.id()] = nodes_.size();
  }
  nodes_.push_back(std::move(node));
}

void Graph::redirect(Value from, Value to) {
  std::ranges::replace(from.producer().outputs, from, to);
  producers_[to.id()] = producers_[from.id()];
}

void Graph::add_output(Value sibling, Value value) {
  sibling.producer().outputs.push_back(value);
  producers_[value.id()] = producers_[sibling.id()];
}

void Graph::add_output(Value sibling, Tensor tensor) {
  const Value value(*this, static_cast<int>(tensors_.size()));
  tensors_.push_back(std::move(tensor));
  producers_.resize(tensors_.size());
  add_output(sibling, value);
}

void Graph::prune(const Values& kept) {
  std::deque<Node> nodes = take_nodes();
  const std::vector<size_t> producers = producers_;

  std::vector<bool> needed(nodes.size());
  Values open = kept;
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (!std::holds_alternative<op::Write>(nodes[index].op)) continue;
    needed[index] = true;
    open.push_back(nodes[index].inputs[0]);
  }
  while (!open.empty()) {
    const Value value = open.back();
    open.pop_back();
    if (!value || needed[producers[value.id()]]) continue;
    needed[producers[value.id()]] = true;
    const Values& inputs = nodes[producers[value.id()]].inputs;
    open.append_range(inputs);
  }

  // From here on, `needed` means not yet appended.
  for (size_t index = 0; index < nodes.size(); ++index) {
    std::vector<size_t> path;
    if (needed[index]) path.push_back(index);
    while (!path.empty()) {
      Node& node = nodes[path.back()];
      const auto missing = std::ranges::find_if(
          node.inputs, [&](Value x) { return x && needed[producers[x.id()]]; });
      if (missing != node.inputs.end()) {
        path.push_back(producers[missing->id()]);
      } else {
        append(std::move(node));
        needed[path.back()] = false;
        path.pop_back();
      }
    }
  }
}

std::vector<int> Graph::count_uses(const Values& kept) const {
  std::vector<int> uses(value_count());
  for (const Value value : kept) ++uses[value.id()];
  for (const Node& node : nodes_) {
    for (const Value input : node.inputs) {
      if (input) ++uses[input.id()];
    }
  }
  return uses;
}

}  // namespace doppio
