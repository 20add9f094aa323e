#include <algorithm>

#include "convert/exporter.hpp"
#include "convert/onnx.hpp"
#include "plan/fuse.hpp"

namespace doppio::convert {
namespace {

using Shapes = std::vector<Shape>;
using Draft = Exporter::Draft;

/// Stands for all the ops of a layer that has a LayerRule. No real Concat has this axis.
constexpr op::Concat kWholeLayer{-1};

bool is_whole_layer(const Node& node) {
  const auto* concat = std::get_if<op::Concat>(&node.op);
  return concat && concat->axis == kWholeLayer.axis;
}

/// The axes of a graph's inputs or outputs.
class Ports {
 public:
  Ports(google::protobuf::RepeatedPtrField<onnx::ValueInfo>& ports, const Names& names,
        Shapes shapes)
      : ports_(ports), shapes_(std::move(shapes)) {
    for (size_t i = 0; i < names.size(); ++i) {
      ports.Add()->set_name(names[i]);
      type(i).set_elem_type(onnx::Tensor::FLOAT);
      auto& axes = *type(i).mutable_shape();
      for (const int64_t extent : shapes_[i]) axes.add_dim()->set_dim_value(extent);
    }
  }

  /// Opens the axes whose extents are different in `others`.
  void open(const Shapes& others, const std::function<std::string(size_t port, int axis)>& name) {
    for (size_t i = 0; i < shapes_.size(); ++i) {
      for (int axis = 0; axis < std::min(shapes_[i].rank(), others[i].rank()); ++axis) {
        if (shapes_[i][axis] == others[i][axis]) continue;
        onnx::ValueInfo::Dimension& dimension = *type(i).mutable_shape()->mutable_dim(axis);
        dimension.clear_dim_value();
        dimension.set_dim_param(name(i, axis));
      }
    }
  }

 private:
  onnx::ValueInfo::TensorType& type(size_t port) {
    return *ports_[static_cast<int>(port)].mutable_type()->mutable_tensor_type();
  }

  google::protobuf::RepeatedPtrField<onnx::ValueInfo>& ports_;
  Shapes shapes_;
};

/// A net as written for some shapes of its inputs.
struct Trial {
  Shapes inputs;
  Draft draft;
};

/// Nothing if the net does not take these shapes.
std::optional<Trial> attempt(Network& net, const Names& outputs, const Shapes& shapes) {
  try {
    for (size_t i = 0; i < shapes.size(); ++i) net.input(net.input_names()[i]).reshape(shapes[i]);
    return Trial{shapes, Exporter(net, outputs).write()};
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool agree(const std::optional<Trial>& a, const std::optional<Trial>& b) {
  const auto same = [](const auto& x, const auto& y) {
    return x.SerializeAsString() == y.SerializeAsString();
  };
  return a && b && std::ranges::equal(a->draft.graph.node(), b->draft.graph.node(), same) &&
         std::ranges::equal(a->draft.graph.initializer(), b->draft.graph.initializer(), same);
}

/// Not so in a net that reshapes to a batch of 1, which would mix the items up.
bool keeps_items_apart(const Trial& a, const Trial& b) {
  const auto grows_in_front = [](const Shape& x, const Shape& y) { return x == y || x[0] != y[0]; };
  return std::ranges::equal(a.draft.output_shapes, b.draft.output_shapes, grows_in_front);
}

Shapes with_more_items(Shapes shapes, int factor) {
  for (Shape& shape : shapes) {
    if (shape.rank() > 0) shape = shape.with(0, shape[0] * factor);
  }
  return shapes;
}

/// Multiples keep whatever divisibility the net needs.
Shapes with_larger_images(Shapes shapes) {
  for (Shape& shape : shapes) {
    if (shape.rank() >= 4) shape = shape.with(-2, shape[-2] * 2).with(-1, shape[-1] * 3);
  }
  return shapes;
}

/// `others` are trials at other shapes that gave the same graph.
onnx::Graph with_ports(const Network& net, Trial main, const std::vector<Trial>& others) {
  onnx::Graph graph = std::move(main.draft.graph);
  const Names& outputs = main.draft.output_names;
  Ports ins(*graph.mutable_input(), net.input_names(), main.inputs);
  Ports outs(*graph.mutable_output(), outputs, main.draft.output_shapes);
  const auto is_batch = [&](const Shape& shape, int axis) {
    return axis == 0 && main.inputs[0].rank() > 0 && shape[0] == main.inputs[0][0];
  };
  for (const Trial& other : others) {
    ins.open(other.inputs, [&](size_t port, int axis) -> std::string {
      if (is_batch(main.inputs[port], axis)) return "batch";
      if (port > 0) return text(net.input_names()[port], '_', axis);
      return axis == main.inputs[0].rank() - 1 ? "width" : "height";
    });
    outs.open(other.draft.output_shapes, [&](size_t port, int axis) {
      return is_batch(main.draft.output_shapes[port], axis) ? "batch"
                                                            : text(outputs[port], '_', axis);
    });
  }
  return graph;
}

/// An axis is left open if the graph comes out the same at other extents of it. A batch of 1 is no
/// witness, since layers skip work for it.
onnx::Graph write_graph(Network& net, const Names& outputs, Axes axes) {
  Shapes declared;
  for (const std::string& name : net.input_names()) declared.push_back(net.input(name).shape());
  std::optional<Trial> main = Trial{declared, Exporter(net, outputs).write()};
  std::vector<Trial> others;
  const auto keep = [&](const Trial& other) {
    others.push_back({other.inputs, {.output_shapes = other.draft.output_shapes}});
  };
  if (axes == Axes::open_where_right) {
    std::optional<Trial> twice = attempt(net, outputs, with_more_items(declared, 2));
    const std::optional<Trial> thrice = attempt(net, outputs, with_more_items(declared, 3));
    if (agree(twice, thrice) && keeps_items_apart(*twice, *thrice)) {
      main = std::move(twice);
      keep(*thrice);
    }
  }
  if (axes == Axes::open_where_right && !main->draft.fits_one_size) {
    const auto larger = attempt(net, outputs, with_larger_images(main->inputs));
    if (agree(main, larger)) keep(*larger);
  }
  return with_ports(net, std::move(*main), others);
}

}  // namespace

Exporter::Exporter(Network& net, const Names& outputs) : net_(net), output_names_(outputs) {
  trace();
  evaluate_steady_values();
}

void Exporter::emit(const Layer& layer) {
  const std::deque<Node>& nodes = assembly_.graph.nodes();
  const size_t first = nodes.size();
  Values bottoms;
  for (const std::string& name : layer.spec.bottom()) bottoms.push_back(assembly_.blobs.at(name));
  const Values& tops = net_.emit_next(assembly_, bottoms);
  if (find_layer_rule(layer.spec.type()) && !tops[0].tensor().steady) {
    assembly_.blobs[layer.spec.top(0)] = doppio::emit(kWholeLayer, bottoms, tops[0].shape());
  }
  for (size_t index = first; index < nodes.size(); ++index) {
    for (const Value output : nodes[index].outputs) makers_[output.id()] = &layer;
  }
}

void Exporter::trace() {
  for (const Layer& layer : net_.layers()) emit(layer);
  for (const std::string& name : output_names_) outputs_.push_back(assembly_.blobs.at(name));
  Graph& graph = assembly_.graph;
  Values kept = outputs_;
  for (const Node& node : graph.nodes()) {
    // No operator of ONNX both convolves and pools.
    if (std::holds_alternative<op::Pool>(node.op)) kept.push_back(node.inputs[0]);
  }
  fuse(graph, kept, Purpose::inference);
  graph.prune(outputs_);
  uses_ = graph.count_uses(outputs_);
}

void Exporter::evaluate_steady_values() {
  Assembly constants(Assembly::Kind::probe);
  Values copies(assembly_.graph.value_count());
  const auto evaluate = [&](Value x) {
    if (!x || !x.tensor().steady || steady_.contains(x.id())) return;
    doppio::write(copies[x.id()], steady_.emplace(x.id(), x.shape()).first->second.data_buffer());
  };
  for (const Node& node : assembly_.graph.nodes()) {
    if (node.outputs.empty()) continue;
    if (!node.outputs[0].tensor().steady) {
      std::ranges::for_each(node.inputs, evaluate);
      continue;
    }
    Values inputs;
    std::vector<Tensor> tensors;
    for (const Value x : node.inputs) inputs.push_back(x ? copies[x.id()] : x);
    for (const Value y : node.outputs) tensors.push_back(y.tensor());
    const Values results = constants.graph.add(node.op, inputs, tensors);
    for (size_t i = 0; i < results.size(); ++i) copies[node.outputs[i].id()] = results[i];
  }
  std::ranges::for_each(outputs_, evaluate);
  net_.compile(constants)->run();
}

Draft Exporter::write() {
  for (const std::string& name : net_.input_names()) {
    names_[assembly_.inputs.at(name).id()] = reserve(name);
  }
  // A blob that layers change in place can be both an input and an output, which need two names.
  for (std::string& name : output_names_) name = reserve(name);
  for (const Node& node : assembly_.graph.nodes()) {
    if (node.outputs.empty()) continue;
    const Value first = node.outputs[0];
    if (first.tensor().steady || names_.contains(first.id())) continue;
    layer_ = makers_.at(first.id());
    set_stem(node.origin.empty() ? layer_->spec.type() : node.origin);
    at_place(layer_->place, [&] { write_node(node); });
  }
  Names results;
  Shapes shapes;
  for (const Value output : outputs_) {
    results.push_back(name_of(output));
    shapes.push_back(output.shape());
  }
  return {finish(results, output_names_), output_names_, shapes, fits_one_size_};
}

void Exporter::write_node(const Node& node) {
  const Names results = is_whole_layer(node) ? Names{find_layer_rule(spec().type())(*this, node)}
                                             : write_op(*this, node);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (i < results.size() && !results[i].empty()) {
      names_[node.outputs[i].id()] = results[i];
    } else {
      require(uses(node.outputs[i]) == 0,
              "cannot be converted: ONNX has no form for a result of \"", traits(node.op).name,
              '"');
    }
  }
}

std::string Exporter::name_of(Value x) {
  if (!names_.contains(x.id())) names_[x.id()] = constant(x, x.shape());
  return names_.at(x.id());
}

std::string Exporter::constant(Value x, const Shape& shape) { return floats(shape, values_of(x)); }

onnx::Model export_onnx(Network& net, const Names& outputs, Axes axes) {
  net.options().optimize = false;
  for (const Layer& layer : net.layers()) {
    require(layer.peeked.empty(), layer.place,
            ": cannot be converted: the shapes of its tops depend on the data");
  }
  onnx::Model model;
  model.set_ir_version(7);  // The oldest that has the operator set.
  model.set_producer_name("doppio");
  model.add_opset_import()->set_version(Exporter::kOperatorSet);
  *model.mutable_graph() = write_graph(net, outputs, axes);
  model.mutable_graph()->set_name(net.header().name().empty() ? "net" : net.header().name());
  return model;
}

}  // namespace doppio::convert
