#include "plan/storage.hpp"

#include <algorithm>
#include <map>

namespace doppio {
namespace {

template <class... Ops>
bool is_any(const Node& node) {
  return (std::holds_alternative<Ops>(node.op) || ...);
}

Value root_of(Value value) {
  while (is_any<op::Reshape>(value.producer())) value = value.producer().inputs[0];
  return value;
}

/// Where a value lies within another.
struct Nest {
  Value whole;
  size_t offset;
};

/// Finds the parts of channel concatenations whose producers and users can all work with a pitch.
std::map<int, Nest> nest_parts(Graph& graph) {
  std::vector<bool> needs_dense(graph.value_count());
  for (const Node& node : graph.nodes()) {
    if (is_any<op::Map, op::Concat, op::Split, op::Fit, op::Reduce>(node)) continue;
    for (size_t i = is_any<op::Pool>(node) ? 1 : 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i]) needs_dense[node.inputs[i].id()] = true;
    }
  }

  std::map<int, Nest> nests;
  for (const Node& node : graph.nodes()) {
    const auto* concat = std::get_if<op::Concat>(&node.op);
    if (!concat || concat->axis != 1) continue;
    const Value whole = node.outputs[0];
    if (whole.tensor().lies_as(Layout::plain) || whole.dim(1) % kChannelVector != 0) continue;
    int64_t channel = 0;
    for (const Value part : node.inputs) {
      Tensor& tensor = part.tensor();
      if (channel % kChannelVector == 0 && !needs_dense[part.id()] && !tensor.steady &&
          tensor.type == whole.tensor().type && tensor.layout == Layout::channels_last &&
          is_any<op::Convolution, op::Pool, op::Map, op::Fit>(part.producer()) &&
          part == part.producer().outputs[0] && !nests.contains(part.id())) {
        tensor.wider_pitch = whole.dim(1);
        nests[part.id()] = {whole, static_cast<size_t>(channel * size_of(tensor.type))};
      }
      channel += part.dim(1);
    }
  }
  return nests;
}

/// Finds the values that can be computed straight into the buffers that they are written to: those
/// whose producer runs after the last use of the old content, or is that use and works in place.
std::map<int, SharedBuffer> bind_results(Graph& graph) {
  std::map<const Node*, size_t> position;
  std::map<const Buffer*, size_t> last_read;
  for (const Node& node : graph.nodes()) {
    const size_t here = position.size();
    position[&node] = here;
    for (const Value x : node.inputs) {
      const auto* read = x ? std::get_if<op::Read>(&root_of(x).producer().op) : nullptr;
      if (!read) continue;
      // A Write takes effect at the very end.
      size_t& last = last_read[read->buffer.get()];
      last = std::max(last, is_any<op::Write>(node) ? SIZE_MAX : here);
    }
  }

  std::map<int, SharedBuffer> bound;
  for (const Node& node : graph.nodes()) {
    const auto* write = std::get_if<op::Write>(&node.op);
    if (!write) continue;
    const Value result = root_of(node.inputs[0]);
    const Node& producer = result.producer();
    if (is_any<op::Read, op::Concat>(producer) || result.tensor().steady) continue;
    const auto read = last_read.find(write->buffer.get());
    const bool in_place =
        is_any<op::Update>(producer) ||
        (is_any<op::Map>(producer) && std::ranges::all_of(producer.inputs, [&](Value x) {
           return x.shape() == result.shape() || !is_any<op::Read>(root_of(x).producer());
         }));
    if (read == last_read.end() || read->second < position[&producer] + (in_place ? 1 : 0)) {
      bound.emplace(result.id(), write->buffer);
    }
  }
  return bound;
}

/// Replaces the Writes with copies, except those that `bound` makes needless. The copies go last,
/// and any whose source is a buffer that may be written too goes through a spare value.
void copy_out(Graph& graph, std::map<int, SharedBuffer>& bound) {
  std::vector<Node> writes;
  std::vector<Value> roots;
  for (const Node& node : graph.nodes()) {
    if (is_any<op::Write>(node)) roots.push_back(root_of(node.inputs[0]));
  }
  for (Node& node : graph.take_nodes()) {
    is_any<op::Write>(node) ? writes.push_back(std::move(node)) : graph.append(std::move(node));
  }
  const auto copy = [&](const Node& write) {
    const Value x = write.inputs[0];
    graph.set_origin(write.origin);
    const Value y = graph.add(op::Map{Copy{}}, {x}, {{x.shape(), x.tensor().type}}).front();
    y.tensor().steady = false;
    return y;
  };
  for (size_t i = 0; i < writes.size(); ++i) {
    const auto* read = std::get_if<op::Read>(&roots[i].producer().op);
    if (read && read->changes == op::Read::Changes::always) writes[i].inputs[0] = copy(writes[i]);
  }
  for (size_t i = 0; i < writes.size(); ++i) {
    const SharedBuffer& buffer = std::get<op::Write>(writes[i].op).buffer;
    const auto direct = bound.find(roots[i].id());
    if (direct == bound.end() || direct->second != buffer) bound[copy(writes[i]).id()] = buffer;
  }
}

}  // namespace

Place Storage::add_block(size_t bytes, SharedBuffer buffer) {
  blocks.push_back({bytes, std::move(buffer)});
  return {static_cast<int>(blocks.size()) - 1};
}

Storage place_values(Graph& graph, bool optimize) {
  const std::map<int, Nest> nests = optimize ? nest_parts(graph) : std::map<int, Nest>{};
  auto bound = optimize ? bind_results(graph) : std::map<int, SharedBuffer>{};
  copy_out(graph, bound);

  Storage storage;
  storage.places.resize(graph.value_count());
  std::map<const Buffer*, Place> externals;
  const auto place_of_buffer = [&](const SharedBuffer& buffer) {
    const auto [entry, is_new] = externals.try_emplace(buffer.get());
    if (is_new) entry->second = storage.add_block(buffer->bytes(), buffer);
    return entry->second;
  };
  const auto own_place = [&](Value value) {
    Place& place = storage.places[value.id()];
    if (place.block < 0) place = storage.add_block(value.tensor().bytes());
    return place;
  };

  const std::vector<int> uses = graph.count_uses();
  for (const Node& node : graph.nodes()) {
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      const Value y = node.outputs[i];
      Place& place = storage.places[y.id()];
      if (const auto* read = std::get_if<op::Read>(&node.op)) {
        place = place_of_buffer(read->buffer);
      } else if (is_any<op::Reshape>(node)) {
        place = storage.of(node.inputs[0]);
      } else if (const auto buffer = bound.find(y.id()); buffer != bound.end()) {
        place = place_of_buffer(buffer->second);
      } else if (const auto nest = nests.find(y.id()); nest != nests.end()) {
        place = {own_place(nest->second.whole).block, nest->second.offset};
      } else if (uses[y.id()] > 0 || i < traits(node.op).optional_from) {
        own_place(y);
      }
    }
  }
  return storage;
}

}  // namespace doppio
