#include "net/context.hpp"

#include "io/array.hpp"

namespace doppio {
namespace {

using Changes = op::Read::Changes;

/// Layers that share a parameter may each give a multiplier, but only the same one.
void merge_multipliers(proto::ParamSpec& agreed, const proto::ParamSpec& another) {
  require(!agreed.has_lr_mult() || !another.has_lr_mult() || agreed.lr_mult() == another.lr_mult(),
          "the shared param \"", another.name(), "\" has another lr_mult in an earlier layer");
  require(!agreed.has_decay_mult() || !another.has_decay_mult() ||
              agreed.decay_mult() == another.decay_mult(),
          "the shared param \"", another.name(), "\" has another decay_mult in an earlier layer");
  agreed.MergeFrom(another);
}

}  // namespace

Network::Context::Context(Network& net, Assembly& assembly, size_t index, const Values& bottoms)
    : net_(net),
      assembly_(assembly),
      index_(index),
      layer_(net.layers_[index]),
      queue_(net.backend_) {
  for (int i = 0; i < spec().bottom_size(); ++i) {
    // As in Caffe, force_backward overrides propagate_down.
    const bool blocked = i < spec().propagate_down_size() && !spec().propagate_down(i) &&
                         !net.header_.force_backward();
    inputs_.push_back(blocked ? detach(bottoms[i]) : bottoms[i]);
  }
}

void Network::Context::finish() const {
  require(spec().param_size() <= static_cast<int>(slots_), "there are ", spec().param_size(),
          " param entries for ", slots_, " blobs");
  require(spec().blobs().empty() || spec().blobs_size() == static_cast<int>(slots_), "there are ",
          spec().blobs_size(), " inline blobs for ", slots_, " parameters");
}

void Network::Context::check_fits(const Shape& shape) const {
  const size_t bytes = shape.count() * sizeof(float);
  // A computed blob may be fused away, and if not, the planner can say which batch would fit.
  const size_t slack = inputs_.empty() ? 1 : 1024;
  require(bytes <= slack * queue_->capacity(), "a blob of shape ", shape, " needs ", bytes >> 20,
          " MiB, but the device has ", queue_->capacity() >> 20, " MiB");
}

Value Network::Context::param(const Shape& shape, const proto::FillerParameter& filler,
                              float otherwise) {
  distribution_of(filler, shape);  // Finds a fault in the filler while its place is known.
  Parameter wanted{.filler = filler,
                   .filler_is_explicit = &filler != &proto::FillerParameter::default_instance()};
  if (!wanted.filler_is_explicit) wanted.filler.set_value(otherwise);
  return next_slot(shape, std::move(wanted));
}

Value Network::Context::statistic(const Shape& shape) {
  return next_slot(shape, {.is_statistic = true});
}

void Network::Context::adopt_param(const Blob& initial) {
  const bool is_new = slots_ == layer_.slots.size();
  next_slot(is_new ? initial.shape() : layer_.slots[slots_].shape,
            {.blob = initial, .filler_is_explicit = true, .has_values = true});
}

Value Network::Context::next_slot(const Shape& shape, Parameter wanted) {
  if (slots_ == layer_.slots.size()) {
    layer_.slots.push_back({find_or_create(shape, std::move(wanted)), shape});
  }
  const Layer::Slot& slot = layer_.slots[slots_++];
  require(slot.shape == shape, "this input needs weights of shape ", shape, ", but the layer has ",
          slot.shape);
  const Blob& blob = slot.parameter->blob;
  Value& value = assembly_.parameters[slot.parameter.get()];
  if (!value) value = read(graph(), blob.data_buffer(), blob.shape(), Changes::rarely);
  return reshape(value, shape);
}

SharedParameter Network::Context::find_or_create(const Shape& shape, Parameter wanted) {
  const int index = static_cast<int>(slots_);
  proto::ParamSpec sharing = index < spec().param_size() ? spec().param(index) : proto::ParamSpec{};
  const bool permissive = sharing.share_mode() == proto::ParamSpec::PERMISSIVE;

  SharedParameter parameter;
  const auto named = net_.shared_.find(sharing.name());
  const Layer* twin = net_.source_ ? net_.source_->find_layer(layer_.name()) : nullptr;
  const bool borrowed = twin && slots_ < twin->slots.size();
  if (named != net_.shared_.end()) {
    parameter = named->second.first;
    merge_multipliers(named->second.second, sharing);
    sharing = named->second.second;
  } else if (borrowed) {
    parameter = net_.parameters_.emplace_back(twin->slots[slots_].parameter);
  } else {
    const size_t bytes = net_.parameter_bytes_ += shape.count() * sizeof(float);
    require(bytes <= queue_->capacity(), "the weights up to here need ", bytes >> 20,
            " MiB, but the device has ", queue_->capacity() >> 20, " MiB");
    if (!wanted.has_values) wanted.blob = Blob(shape);
    wanted.layer = layer_.name();
    wanted.index = index;
    parameter = net_.parameters_.emplace_back(std::make_shared<Parameter>(std::move(wanted)));
  }
  const Shape& existing = parameter->blob.shape();
  require(existing == shape || (permissive && existing.count() == shape.count()), "blob ", index,
          " has the shape ", shape, ", but is shared with one of ", existing, " in layer \"",
          parameter->layer, '"');
  if (!sharing.name().empty()) net_.shared_.try_emplace(sharing.name(), parameter, sharing);
  if (borrowed) return parameter;

  parameter->lr_mult = parameter->is_statistic ? 0 : sharing.lr_mult();
  parameter->decay_mult = sharing.decay_mult();
  if (index < spec().blobs_size() && !parameter->was_loaded) {
    io::Array array = io::to_array(spec().blobs(index), shape);
    require(array.shape == shape, "inline blob ", index, " has the shape ", array.shape, ", not ",
            shape);
    parameter->blob.data_buffer()->assign(std::move(array.values));
    parameter->has_values = parameter->was_loaded = true;
  }
  return parameter;
}

Value Network::Context::state(const Shape& shape) {
  if (states_ == layer_.states.size()) layer_.states.emplace_back();
  auto& [current, previous] = layer_.states[states_++];
  current.reshape(shape);
  previous.reshape(shape);
  const Blob& seen = assembly_.kind == Assembly::Kind::replay ? previous : current;
  const Value value = read(graph(), seen.data_buffer(), shape, Changes::always);
  if (assembly_.kind == Assembly::Kind::pass) write(value, previous.data_buffer());
  return value;
}

void Network::Context::update(Value kept, Value next) {
  if (assembly_.kind != Assembly::Kind::pass) return;
  write(next, std::get<op::Read>(kept.producer().op).buffer);
}

Value Network::Context::user_input(int index, const Shape& shape) {
  const std::string& name = spec().top(index);
  const auto [entry, is_new] = net_.inputs_.try_emplace(name, shape);
  if (is_new) net_.input_names_.push_back(name);
  const Blob& blob = entry->second;
  require(blob.count() > 0, "the input \"", name, "\" of shape ", blob.shape(), " is empty");
  Value& value = assembly_.inputs[name];
  if (!value) value = read(graph(), blob.data_buffer(), blob.shape(), Changes::by_user);
  return value;
}

Blob& Network::Context::hold(int index, const std::function<Blob()>& make) {
  const std::string& name = spec().top(index);
  if (!net_.holds(name)) net_.inputs_.emplace(name, make());
  return net_.inputs_.at(name);
}

Value Network::Context::random(const Shape& shape, const Distribution& distribution) {
  SharedBuffer& buffer = net_.clock_buffer_;
  if (!buffer) buffer = make_buffer(sizeof(RandomClock));
  const Value clock = read(graph(), buffer, {sizeof(RandomClock)}, Changes::always, Type::u8);
  const auto stream = static_cast<uint32_t>(draws_++ * net_.layers_.size() + index_);
  return doppio::emit(op::Random{distribution, stream}, {clock}, shape);
}

void Network::Context::check_indices(Value indices, int64_t limit, const char* what,
                                     float ignored) {
  if (checks_ == layer_.checks.size()) {
    layer_.checks.push_back({make_buffer(std::vector{-kInfinity}), what});
  }
  Layer::IndexCheck& check = layer_.checks[checks_++];
  check.limit = limit;
  const Value strays = map(Stray{static_cast<float>(limit), ignored}, indices);
  const Value so_far = read(graph(), check.stray, {}, Changes::always);
  update(so_far, map(Maximum{}, so_far, reduce(strays, {}, {op::Reduce::Kind::max})));
}

std::vector<float> Network::Context::peek(Value x) {
  assembly_.peeked = x;
  net_.dynamic_layers_.insert(index_);
  if (assembly_.kind == Assembly::Kind::pass) {
    Assembly before(Assembly::Kind::probe);
    before.start_at(assembly_.first_layer, assembly_.given);
    net_.emit(before, index_ + 1);
    const Blob blob(x.shape());
    write(before.peeked, blob.data_buffer());
    net_.compile(before)->run();
    layer_.peeked.assign(blob.data().begin(), blob.data().end());
  }
  layer_.peeked.resize(x.count(), 1);
  return layer_.peeked;
}

uint64_t Network::Context::seed() const {
  // An odd multiplier keeps the layers of one net apart from the same layers under nearby seeds.
  return net_.clock_.seed + index_ * 0x9E3779B97F4A7C15;
}

}  // namespace doppio
