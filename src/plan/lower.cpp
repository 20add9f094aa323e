#include "plan/lower.hpp"

#include <algorithm>
#include <map>

namespace doppio {
namespace {

bool is_16_bit(Type type) { return size_of(type) == 2; }

bool is_wide_formula(const Op& op) {
  const auto* map = std::get_if<op::Map>(&op);
  return map && std::visit([]<class F>(const F&) { return Wide<F>; }, map->formula);
}

bool wants_narrow(const Node& node, int operand) {
  const op::Traits wants = traits(node.op);
  return operand != wants.filter && operand < wants.multiplies && node.inputs[operand].rank() > 1;
}

/// By id, the values that would be converted to 16 bits for all their users, sums apart.
std::vector<bool> only_multiplied(Graph& graph) {
  std::vector<bool> multiplied(graph.value_count()), used_otherwise(graph.value_count());
  for (const Node& node : graph.nodes()) {
    const auto* reduce = std::get_if<op::Reduce>(&node.op);
    if (reduce && reduce->kind == op::Reduce::Kind::sum) continue;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!node.inputs[i]) continue;
      (wants_narrow(node, i) ? multiplied : used_otherwise)[node.inputs[i].id()] = true;
    }
  }
  for (size_t id = 0; id < multiplied.size(); ++id) {
    if (used_otherwise[id]) multiplied[id] = false;
  }
  return multiplied;
}

class Lowering {
 public:
  Lowering(Graph& graph, Type narrow)
      : graph_(graph),
        narrow_(narrow),
        uses_(graph.count_uses()),
        only_multiplied_(only_multiplied(graph)) {}

  void lower(Node node) {
    graph_.set_origin(node.origin);
    if (std::holds_alternative<op::Reshape>(node.op)) {
      lower_view(node);
    } else if (std::holds_alternative<op::Write>(node.op)) {
      const Type type = node.inputs[0].tensor().type;
      node.inputs[0] = converted(node.inputs[0], is_16_bit(type) ? Type::f32 : type, Layout::plain);
    } else if (!std::holds_alternative<op::Read>(node.op)) {
      convert_operands(node);
      assign_results(node);
    }
    graph_.append(std::move(node));
  }

 private:
  void lower_view(Node& node) {
    Value& x = node.inputs[0];
    Tensor& y = node.outputs[0].tensor();
    const bool keeps_channels = !x.tensor().lies_as(Layout::plain) && y.shape.rank() > 2 &&
                                y.shape.slice(0, 2) == x.shape().slice(0, 2);
    y.type = x.tensor().type;
    y.layout = keeps_channels ? Layout::channels_last : Layout::plain;
    x = converted(x, y.type, y.layout);
  }

  void convert_operands(Node& node) {
    const op::Traits wants = traits(node.op);
    if (wants.takes == op::Takes::any_layout) return;
    const bool takes_images = wants.takes == op::Takes::channels_last;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      Value& x = node.inputs[i];
      if (!x) continue;
      // A batch norm's gradient is fastest with all its images in one type.
      const bool follows = std::holds_alternative<op::BatchNormGradient>(node.op) && x.rank() > 2;
      const Type type = (follows ? node.inputs[1] : x).tensor().type;
      if (i == wants.filter || (takes_images && x.rank() == 1 && is_16_bit(type))) {
        x = converted(x, Type::f32, Layout::plain);
      } else {
        x = converted(x, wants_narrow(node, i) ? narrow_ : type,
                      takes_images ? Layout::channels_last : Layout::plain);
      }
    }
  }

  void assign_results(const Node& node) const {
    for (const Value y : node.outputs) {
      // A filter's gradient stays as the filter is.
      if (std::holds_alternative<op::DataGradient>(node.op) && y != node.outputs[0]) continue;
      y.tensor().layout = layout_of(node, y);
      // Choices keep the type that they were made with, as does a result that is a vector.
      const bool is_choice = std::holds_alternative<op::Pool>(node.op) && y != node.outputs[0];
      if (!is_choice && y.rank() > 1 && is_narrow(node, y)) y.tensor().type = narrow_;
    }
  }

  static Layout layout_of(const Node& node, Value y) {
    const op::Traits gives = traits(node.op);
    const auto leads = [&](Value x) {
      return x.rank() == y.rank() && !x.tensor().lies_as(Layout::plain);
    };
    const bool channels_last =
        gives.takes == op::Takes::any_layout
            ? std::ranges::any_of(node.inputs, leads)
            : gives.takes == op::Takes::channels_last && gives.gives != op::Gives::wide;
    return channels_last ? Layout::channels_last : Layout::plain;
  }

  bool is_narrow(const Node& node, Value y) const {
    const bool converts =
        std::holds_alternative<op::Map>(node.op) || std::holds_alternative<op::Fit>(node.op);
    if (converts && only_multiplied_[y.id()]) return true;
    const op::Gives gives = traits(node.op).gives;
    if (gives != op::Gives::same) return gives == op::Gives::narrow;
    const auto is_narrow = [](Value x) { return is_16_bit(x.tensor().type); };
    if (std::holds_alternative<op::Concat>(node.op)) {
      return std::ranges::all_of(node.inputs, is_narrow);
    }
    if (!std::holds_alternative<op::Map>(node.op) || formula_of<Copy>(node.op)) {
      return is_narrow(node.inputs[0]);
    }
    return !is_wide_formula(node.op) && std::ranges::any_of(node.inputs, [&](Value x) {
      return is_narrow(x) && x.count() == y.count();
    });
  }

  Value converted(Value x, Type type, Layout layout) {
    Tensor& tensor = x.tensor();
    if (tensor.type == type && tensor.lies_as(layout)) return x;
    // An op that can write anything does the conversion itself for its only user.
    const op::Traits source = traits(x.producer().op);
    if (source.takes == op::Takes::any_layout && source.gives == op::Gives::same &&
        uses_[x.id()] == 1) {
      tensor.type = type;
      tensor.layout = layout;
      return x;
    }
    Value& copy = copies_[{x.id(), type, layout}];
    if (!copy) copy = graph_.add(op::Map{Copy{}}, {x}, {{tensor.shape, type, layout}}).front();
    return copy;
  }

  Graph& graph_;
  Type narrow_;
  std::vector<int> uses_;
  std::vector<bool> only_multiplied_;
  std::map<std::tuple<int, Type, Layout>, Value> copies_;
};

}  // namespace

void lower(Graph& graph, Type narrow) {
  Lowering lowering(graph, narrow);
  for (Node& node : graph.take_nodes()) lowering.lower(std::move(node));
}

}  // namespace doppio
