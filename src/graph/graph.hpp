#pragma once

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "graph/ops.hpp"

namespace doppio {

class Graph;
struct Node;

/// A handle on one tensor of a graph. The default one stands for an absent operand.
class Value {
 public:
  Value() = default;
  Value(Graph& graph, int id) : graph_(&graph), id_(id) {}

  explicit operator bool() const { return graph_ != nullptr; }
  bool operator==(const Value&) const = default;

  Graph& graph() const { return *graph_; }
  int id() const { return id_; }
  Tensor& tensor() const;
  const Shape& shape() const { return tensor().shape; }
  int rank() const { return shape().rank(); }
  int64_t dim(int axis) const { return shape()[axis]; }
  int64_t count() const { return shape().count(); }
  Node& producer() const;

 private:
  Graph* graph_ = nullptr;
  int id_ = -1;
};

using Values = std::vector<Value>;

struct Node {
  Op op;
  Values inputs;
  Values outputs;
  std::string origin;  ///< The layer that it came from.

  Value input(size_t index) const { return index < inputs.size() ? inputs[index] : Value{}; }
};

/// Ops in an order in which they can run. Each value is computed once and never changed.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Names the origin of the nodes that are added from now on.
  void set_origin(std::string origin) { origin_ = std::move(origin); }

  /// Appends an op whose results are new values like `outputs`.
  Values add(Op op, Values inputs, std::vector<Tensor> outputs);
  /// Appends a node, which becomes the producer of its existing outputs.
  void append(Node node);
  /// Empties the list of nodes and returns it, for a pass to append its own version of each.
  std::deque<Node> take_nodes() { return std::exchange(nodes_, {}); }
  /// Lets the producer of `from` give `to` in its place. The order may be wrong until `prune`.
  void redirect(Value from, Value to);
  /// Lets the producer of `sibling` give `value` as well, likewise.
  void add_output(Value sibling, Value value);
  /// Lets it give a new value like `tensor`.
  void add_output(Value sibling, Tensor tensor);
  /// Removes the nodes on which neither a Write nor one of `kept` depends, and moves any node that
  /// stands before one of its operands to after it.
  void prune(const Values& kept = {});

  std::deque<Node>& nodes() { return nodes_; }
  size_t value_count() const { return tensors_.size(); }
  /// How many operands each value is, by id. Being one of `kept` counts too.
  std::vector<int> count_uses(const Values& kept = {}) const;

 private:
  friend class Value;

  // Deques, so that references survive additions.
  std::deque<Node> nodes_;
  std::deque<Tensor> tensors_;
  std::vector<size_t> producers_;
  std::string origin_;
};

inline Tensor& Value::tensor() const { return graph_->tensors_[id_]; }
inline Node& Value::producer() const { return graph_->nodes_[graph_->producers_[id_]]; }

}  // namespace doppio
