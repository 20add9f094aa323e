#include "net/network.hpp"

#include <algorithm>
#include <random>

#include "io/download.hpp"
#include "layers/catalogue.hpp"
#include "layers/prefetcher.hpp"
#include "net/context.hpp"
#include "net/custom_layer.hpp"
#include "plan/backends.hpp"
#include "plan/fold_norms.hpp"
#include "plan/fuse.hpp"
#include "plan/fuse_gradients.hpp"
#include "plan/pad_channels.hpp"
#include "plan/sampling.hpp"

namespace doppio {
namespace {

bool meets(const proto::NetState& state, const proto::NetStateRule& rule) {
  const auto in_state = [&](const std::string& stage) {
    return std::ranges::contains(state.stage(), stage);
  };
  return (!rule.has_phase() || rule.phase() == state.phase()) &&
         (!rule.has_min_level() || state.level() >= rule.min_level()) &&
         (!rule.has_max_level() || state.level() <= rule.max_level()) &&
         std::ranges::all_of(rule.stage(), in_state) &&
         std::ranges::none_of(rule.not_stage(), in_state);
}

bool takes_part(const proto::LayerParameter& layer, const proto::NetState& state) {
  require(layer.include().empty() || layer.exclude().empty(),
          "a layer may have include rules or exclude rules, but not both");
  const auto is_met = [&](const proto::NetStateRule& rule) { return meets(state, rule); };
  return layer.include().empty() ? std::ranges::none_of(layer.exclude(), is_met)
                                 : std::ranges::any_of(layer.include(), is_met);
}

void check_count(const char* what, int count, LayerType::Count allowed) {
  const std::string range = allowed.least == allowed.most ? text(allowed.least)
                            : allowed.most == LayerType::kMany
                                ? text("at least ", allowed.least)
                                : text(allowed.least, " to ", allowed.most);
  require(count >= allowed.least && count <= allowed.most, "the number of ", what, " is ", count,
          ", but must be ", range);
}

const LayerType& type_of(const proto::LayerParameter& layer) {
  try {
    return find_layer_type(layer.type());
  } catch (const Error&) {
    require(layer.type() != "Python", "Python layers run code, so they work only in the Python ",
            "module, or with --allow_python");
    throw;
  }
}

/// A loss layer has a top even if it names none.
int top_count(const Layer& layer) {
  return std::max(layer.spec.top_size(), layer.type->role == LayerType::Role::loss ? 1 : 0);
}

}  // namespace

void Assembly::start_at(size_t layer, const std::map<std::string, Blob>& stand_ins) {
  first_layer = layer;
  given = stand_ins;
  for (const auto& [name, blob] : given) {
    blobs[name] = inputs[name] =
        read(graph, blob.data_buffer(), blob.shape(), op::Read::Changes::by_user);
  }
}

Value Assembly::total_loss() {
  graph.set_origin("loss");
  Value total;
  for (const auto& [value, weight] : losses) {
    total = total ? total + sum(value, weight) : sum(value, weight);
  }
  return total ? total : filled(graph, {}, 0);
}

Network::Network(io::Model model, const NetOptions& options, Network* source)
    : options_(options),
      source_(source),
      backend_(source ? source->backend_ : open_backend(options.device)),
      header_(std::move(model.net)),
      revision_(source ? source->revision_ : std::make_shared<uint64_t>()),
      clock_{options.seed ? *options.seed : std::random_device{}()} {
  proto::NetState& state = *header_.mutable_state();
  state.set_phase(options.phase == Phase::train ? proto::TRAIN : proto::TEST);
  if (options.level) state.set_level(*options.level);
  for (const std::string& stage : options.stages) state.add_stage(stage);

  std::map<std::string, bool> consumed;
  for (int i = 0; i < header_.layer_size(); ++i) {
    Layer layer{.spec = std::move(*header_.mutable_layer(i))};
    layer.place = text(model.places[i], ": layer \"", layer.name(), "\" (", layer.spec.type(), ")");
    at_place(layer.place, [&] {
      if (!takes_part(layer.spec, state)) return;
      if (!layer.spec.has_phase()) layer.spec.set_phase(state.phase());
      layer.type = &type_of(layer.spec);
      connect(layer, consumed);
    });
    if (!layer.type) continue;
    layer_indices_.emplace(layer.name(), layers_.size());
    layers_.push_back(std::move(layer));
  }
  header_.clear_layer();
  for (const auto& [name, is_consumed] : consumed) {
    if (!is_consumed) output_names_.push_back(name);
  }

  // This first emission checks every layer and creates its parameters.
  Assembly trial(Assembly::Kind::probe);
  emit(trial);
  source_ = nullptr;
}

void Network::connect(const Layer& layer, std::map<std::string, bool>& consumed) {
  const proto::LayerParameter& spec = layer.spec;
  check_count("bottoms", spec.bottom_size(), layer.type->bottoms);
  check_count("tops", spec.top_size(), layer.type->tops);
  require(spec.loss_weight().empty() || spec.loss_weight_size() == top_count(layer),
          "there must be one loss_weight for each top, or none");
  require(spec.propagate_down().empty() || spec.propagate_down_size() == spec.bottom_size(),
          "there must be one propagate_down for each bottom, or none");
  for (const std::string& bottom : spec.bottom()) {
    require(consumed.contains(bottom), "no earlier layer has the top \"", bottom, '"');
    consumed[bottom] = layer.type->role != LayerType::Role::head;
  }
  for (int i = 0; i < spec.top_size(); ++i) {
    const std::string& top = spec.top(i);
    require(!consumed.contains(top) || (i < spec.bottom_size() && spec.bottom(i) == top),
            "the top \"", top, "\" already exists, and is not this layer's matching bottom");
    consumed[top] = false;
    loss_weights_[top] = layer.loss_weight(i);
  }
}

void Network::emit(Assembly& assembly, size_t end) {
  while (assembly.next_layer() < std::min(end, layers_.size())) {
    Values bottoms;
    for (const std::string& name : layers_[assembly.next_layer()].spec.bottom()) {
      bottoms.push_back(assembly.blobs.at(name));
    }
    emit_next(assembly, bottoms);
  }
}

const Values& Network::emit_next(Assembly& assembly, const Values& bottoms) {
  const size_t index = assembly.next_layer();
  at_place(layers_[index].place, [&] { emit_layer(assembly, index, bottoms); });
  return assembly.layers.back().tops;
}

void Network::emit_layer(Assembly& assembly, size_t index, const Values& bottoms) {
  const Layer& layer = layers_[index];
  const size_t first_node = assembly.graph.nodes().size();
  assembly.graph.set_origin(layer.name());
  Context context(*this, assembly, index, bottoms);
  Values tops = layer.type->emit(context);
  context.finish();
  const CustomWork* custom = CustomWork::of(layer);
  require(assembly.kind == Assembly::Kind::probe || !custom || !custom->cuts_pass(),
          "it runs on the host, but here the whole net must be one plan");
  require(std::ssize(tops) >= top_count(layer), "with these settings it has only ", tops.size(),
          " top(s), not ", top_count(layer));
  tops.resize(top_count(layer));
  for (int i = 0; i < std::ssize(tops); ++i) {
    context.check_fits(tops[i].shape());
    if (i < layer.spec.top_size()) assembly.blobs[layer.spec.top(i)] = tops[i];
    const float weight = layer.loss_weight(i);
    if (weight != 0) assembly.losses.push_back({tops[i], weight});
  }
  assembly.layers.push_back({first_node, assembly.graph.nodes().size(), std::move(tops)});
}

void Network::fuse(Assembly& assembly, const Values& kept, bool for_training) const {
  if (!options_.optimize) return;
  Values all = kept;
  for (const Assembly::Loss& loss : assembly.losses) all.push_back(loss.value);
  const Purpose purpose = for_training ? Purpose::training : Purpose::inference;
  doppio::fuse(assembly.graph, all, purpose);
  const bool on_tensor_cores = fuses_gradients(*backend_, options_.precision);
  if (on_tensor_cores) pad_channels(assembly.graph, all, purpose);
  const bool folds = for_training && on_tensor_cores;
  separate_sampling(assembly.graph, all, folds);
  if (folds) fold_norms(assembly.graph, all);
  sample_early(assembly.graph, all);
}

std::unique_ptr<Plan> Network::compile(Assembly& assembly) {
  const PlanOptions options{options_.precision, options_.optimize, options_.tune,
                            io::cache_folder(), options_.deterministic};
  auto plan = std::make_unique<Plan>(assembly.graph, backend_, options);
  fill_parameters();
  return plan;
}

bool Network::is_dynamic(size_t begin, size_t end) const {
  return dynamic_layers_.lower_bound(begin) != dynamic_layers_.lower_bound(end);
}

void Network::begin_pass() {
  next_pass();
  use_pass(clock_.pass);
  before_layers(0, layers_.size());
}

void Network::end_pass() { after_layers(0, layers_.size()); }

void Network::use_pass(uint64_t pass) {
  if (!clock_buffer_) return;
  RandomClock& clock = *clock_buffer_->edit<RandomClock>() = clock_;
  clock.pass = pass;
}

void Network::restart(uint64_t seed, Turns turns) {
  turns_ = turns;
  clock_ = {seed, static_cast<uint64_t>(turns.first + 1 - turns.stride)};
  const uint64_t before = *revision_;
  for (Layer& layer : layers_) {
    if (!dynamic_cast<Prefetcher*>(layer.host_work.get())) continue;
    layer.host_work = nullptr;
    ++*revision_;
  }
  if (*revision_ == before) return;
  Assembly reopening(Assembly::Kind::probe);
  emit(reopening);
}

void Network::before_layers(size_t begin, size_t end) {
  for (Layer& layer : std::span(layers_).subspan(begin, end - begin)) {
    if (layer.host_work) at_place(layer.place, [&] { layer.host_work->before_pass(); });
  }
}

void Network::after_layers(size_t begin, size_t end) {
  for (Layer& layer : std::span(layers_).subspan(begin, end - begin)) {
    if (layer.host_work) at_place(layer.place, [&] { layer.host_work->after_pass(); });
  }
}

void Network::check_indices() {
  for (const Layer& layer : layers_) {
    for (const Layer::IndexCheck& check : layer.checks) {
      if (*check.stray->read<float>() == -kInfinity) continue;
      const float stray = std::exchange(*check.stray->edit<float>(), -kInfinity);
      fail(layer.place, ": the ", check.what, " ", stray, " is outside the range 0 to ",
           check.limit - 1);
    }
  }
}

Layer* Network::find_layer(const std::string& name) {
  const auto found = layer_indices_.find(name);
  return found == layer_indices_.end() ? nullptr : &layers_[found->second];
}

void Network::fill_parameters() {
  for (uint32_t stream = 0; stream < parameters_.size(); ++stream) {
    Parameter& parameter = *parameters_[stream];
    if (std::exchange(parameter.has_values, true)) continue;
    fill(parameter.blob, parameter.filler, clock_.seed, stream);
  }
}

void Network::share_with(Network& other) {
  require(options_.device.gpu_index == other.options_.device.gpu_index,
          "nets that share weights must be on the same device");
  other.fill_parameters();
  std::vector<std::pair<Parameter*, SharedBuffer>> changes;
  for (const Layer& layer : layers_) {
    const Layer* twin = other.find_layer(layer.name());
    if (!twin) continue;
    require(
        std::ranges::equal(layer.slots, twin->slots, {}, &Layer::Slot::shape, &Layer::Slot::shape),
        layer.place, ": the other net's layer of this name has weights of other shapes");
    for (size_t i = 0; i < layer.slots.size(); ++i) {
      changes.emplace_back(layer.slots[i].parameter.get(), twin->param(i).data_buffer());
    }
  }
  for (const auto& [parameter, data] : changes) {
    if (parameter->blob.data_buffer() == data) continue;
    parameter->blob.share_data(parameter->blob.shape(), data);
    parameter->has_values = true;
    ++*revision_;
  }
}

void Network::move_to(Device gpu) {
  backend_ = open_backend(gpu);
  options_.device = gpu;
  ++*revision_;
}

Blob& Network::input(const std::string& name) {
  require(inputs_.contains(name), "the net has no input \"", name, '"');
  return inputs_.at(name);
}

InputLayout Network::input_layout() const {
  InputLayout layout;
  for (const auto& [name, blob] : inputs_) layout.emplace_back(blob.shape(), blob.data_buffer());
  return layout;
}

float Network::loss_weight(const std::string& blob) const {
  require(loss_weights_.contains(blob), "the net has no blob \"", blob, '"');
  return loss_weights_.at(blob);
}

}  // namespace doppio
