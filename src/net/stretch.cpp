#include "net/stretch.hpp"

#include <algorithm>
#include <set>

#include "net/backward.hpp"

namespace doppio {
namespace {

Value read_always(Graph& graph, const SharedBuffer& buffer, const Shape& shape) {
  return read(graph, buffer, shape, op::Read::Changes::always);
}

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (!std::ranges::contains(names, name)) names.push_back(name);
}

}  // namespace

void Snapshot::take(const std::string& name, const Blob& blob, Part part,
                    const std::shared_ptr<Queue>& queue) {
  const SharedBuffer& original = buffer_of(blob, part);
  Blob& copy = blobs_[name];
  if (copy.shape() != blob.shape()) copy.reshape(blob.shape());
  auto& [last, version] = versions_[name];
  original->notice_edits();
  if (last.lock() == original && version == original->version()) return;
  copy.data_buffer()->copy_from(*original, queue);
  last = original;
  version = original->version();
}

void Stretch::add_result(Shown& result, bool needed) {
  const size_t index = std::ranges::find(results_, &result) - results_.begin();
  if (index == results_.size()) {
    results_.push_back(&result);
    needed_.push_back(false);
  }
  if (needed) needed_[index] = true;
}

Stretch::Results Stretch::to_write() const {
  Results shown;
  for (size_t i = 0; i < results_.size(); ++i) {
    if (needed_[i] || results_[i]->is_pinned()) shown.push_back(results_[i]);
  }
  return shown;
}

void Stretch::run() {
  const Results shown = to_write();
  bench_.net.use_pass(pass_);
  plan_for(shown, true).run();
  note_results(shown);
}

void Stretch::skip() {
  note_results({});
  for (const std::string& name : bench_.net.output_names()) {
    bench_.blobs.shown(name, Part::data).hidden_by = nullptr;
  }
}

void Stretch::note_results(const Results& written) {
  replays_ = 0;
  auto next = written.begin();
  for (Shown* result : results_) {
    result->was_computed = true;
    ++result->idle_runs;
    if (next != written.end() && *next == result) {
      result->hidden_by = nullptr;
      ++next;
    } else if (result->hidden_by.get() != this) {
      result->hidden_by = shared_from_this();
    }
  }
}

void Stretch::reveal() {
  // Whoever asks this often is going through all the blobs, and would pay a plan for each.
  const bool wants_all = ++replays_ > 2;
  Results shown;
  for (Shown* result : results_) {
    if (result->hidden_by.get() == this && (wants_all || result->is_pinned())) {
      shown.push_back(result);
    }
  }
  bench_.net.use_pass(pass_);
  plan_for(shown, false).run();
  for (Shown* result : shown) result->hidden_by = nullptr;
  if (wants_all) replay_ = {};
}

void Stretch::drop_plans() {
  main_ = {};
  replay_ = {};
}

Profile Stretch::profile(int iterations) {
  Assembly pass(Assembly::Kind::pass);
  pass.start_at(bench_.wiring.layers_before(start_), inputs_.blobs());
  emit(pass, to_write(), true);
  return bench_.net.compile(pass)->profile(iterations);
}

InputLayout Stretch::layout_for(const Results& shown, bool is_run) const {
  InputLayout layout;
  for (const Snapshot* snapshot : {&inputs_, &seeds_}) {
    for (const auto& [name, blob] : snapshot->blobs()) {
      layout.emplace_back(blob.shape(), blob.data_buffer());
    }
  }
  for (const Shown* result : shown) layout.emplace_back(result->blob->shape(), result->buffer());
  if (is_run) return layout;
  for (const SharedParameter& parameter : bench_.net.parameters()) {
    layout.emplace_back(Shape{bench_.was_updated}, parameter->blob.data_buffer()->unedited());
  }
  return layout;
}

Plan& Stretch::plan_for(const Results& shown, bool is_run) {
  Network& net = bench_.net;
  Compiled& compiled = is_run ? main_ : replay_;
  const Wiring& wiring = bench_.wiring;
  const bool is_dynamic =
      net.is_dynamic(wiring.layers_before(start_), wiring.layers_before(range_.last));
  if (compiled.plan && !is_dynamic && compiled.revision == net.revision() &&
      compiled.layout == layout_for(shown, is_run)) {
    return *compiled.plan;
  }
  compiled = {};
  Assembly assembly(is_run ? kind_of_run() : Assembly::Kind::replay);
  assembly.start_at(bench_.wiring.layers_before(start_), inputs_.blobs());
  if (!is_run) rewind_weights(assembly);
  emit(assembly, shown, is_run);
  compiled = {layout_for(shown, is_run), net.revision(), net.compile(assembly)};
  return *compiled.plan;
}

/// Lets the weights that the last run saw stand in for the present ones.
void Stretch::rewind_weights(Assembly& assembly) const {
  for (const SharedParameter& parameter : bench_.net.parameters()) {
    const Blob& blob = parameter->blob;
    const auto steady = [&](const SharedBuffer& buffer) {
      return read(assembly.graph, buffer, blob.shape(), op::Read::Changes::rarely);
    };
    const SharedBuffer& unedited = blob.data_buffer()->unedited();
    const Value weights = steady(unedited ? unedited : blob.data_buffer());
    assembly.parameters[parameter.get()] = bench_.was_updated && parameter->lr_mult != 0
                                               ? weights + steady(blob.diff_buffer())
                                               : weights;
  }
}

ForwardStretch::ForwardStretch(Workbench& bench, Range range) : Stretch(bench, range) {
  const Wiring& wiring = bench.wiring;
  std::set<std::string> made;
  for (size_t index = range.first; index < range.last; ++index) {
    const Link& link = wiring.links()[index];
    for (const Link::Bottom& bottom : link.bottoms) {
      const std::string& source = wiring.source(bottom.blob);
      if (!made.contains(source)) add_once(earlier_, source);
    }
    if (!link.layer) continue;
    for (const Link::Top& top : link.tops) {
      made.insert(top.blob);
      if (link.bottoms.empty() && bench.net.holds(top.blob)) {
        held_.push_back(top.blob);
      } else {
        add_result(bench.blobs.shown(top.blob, Part::data), top.consumer == Link::kNone);
      }
    }
  }
  for (size_t index = range.last; index < wiring.links().size(); ++index) {
    for (const Link::Bottom& bottom : wiring.links()[index].bottoms) {
      Shown& used = bench.blobs.shown(bottom.blob, Part::data);
      if (std::ranges::contains(results_, &used)) add_result(used, true);
    }
  }
}

void ForwardStretch::take_inputs() {
  const std::shared_ptr<Queue> queue = bench_.net.backend();
  for (const std::string& name : earlier_) {
    inputs_.take(name, bench_.blobs.look_at(name, Part::data), Part::data, queue);
  }
  for (const std::string& name : held_) {
    inputs_.take(name, bench_.net.input(name), Part::data, queue);
  }
  pass_ = bench_.net.pass();
}

void ForwardStretch::restore_shapes() {
  for (size_t i = 0; i < shapes_.size(); ++i) {
    if (results_[i]->blob->shape() != shapes_[i]) results_[i]->blob->reshape(shapes_[i]);
  }
}

void ForwardStretch::emit(Assembly& assembly, const Results& shown, bool is_run) {
  bench_.net.emit(assembly, bench_.wiring.layers_before(range_.last));
  if (is_run) {
    shapes_.clear();
    for (const Shown* result : results_) shapes_.push_back(assembly.blobs.at(result->name).shape());
    restore_shapes();
    has_loss_ = !assembly.losses.empty();
    if (has_loss_) write(assembly.total_loss(), loss_.data_buffer());
  }
  for (const Shown* result : shown) {
    const Value value = assembly.blobs.at(result->name);
    assembly.graph.set_origin(result->name);
    // A blob that has been reshaped since the run has lost its values anyway.
    if (value.count() == result->blob->count()) write(value, result->buffer());
  }
  bench_.net.fuse(assembly, {}, false);
}

BackwardStretch::BackwardStretch(Workbench& bench, Range range) : Stretch(bench, range) {
  const std::vector<Link>& links = bench.wiring.links();
  for (size_t index = range.first; index < range.last; ++index) {
    for (const Link::Bottom& bottom : links[index].bottoms) {
      const bool needed = !range.contains(bottom.producer) || bench.net.holds(bottom.blob);
      // The diff that the user gave an output survives the layers that work on it in place.
      const bool is_given = std::ranges::contains(bench.net.output_names(), bottom.blob);
      if (bottom.needs_gradient && (needed || !is_given)) {
        add_result(bench.blobs.shown(bottom.blob, Part::diff), needed);
      }
    }
    for (const Link::Top& top : links[index].tops) {
      const bool is_open =
          top.consumer == Link::kNone ? top.loss_weight == 0 : !range.contains(top.consumer);
      if (is_open) add_once(seeded_, top.blob);
    }
  }
}

void BackwardStretch::take_inputs(const Stretch& forward) {
  const std::shared_ptr<Queue> queue = bench_.net.backend();
  if (std::exchange(start_, forward.start_) != start_ ||
      forward.inputs_.blobs().size() != inputs_.blobs().size()) {
    inputs_ = {};
  }
  for (const auto& [name, blob] : forward.inputs_.blobs()) {
    inputs_.take(name, blob, Part::data, queue);
  }
  pass_ = forward.pass_;
  for (const std::string& name : seeded_) {
    seeds_.take(name, bench_.blobs.look_at(name, Part::diff), Part::diff, queue);
  }
  // The tops of Splits follow their sources' shapes only when asked for.
  for (const Shown* result : results_) bench_.blobs.storage(result->name);
}

/// Follows the value of each blob in `wires`. Returns the values whose gradients are `shown`.
std::map<std::string, Value> BackwardStretch::emit_forward(Assembly& assembly, const Results& shown,
                                                           std::map<std::string, Value>& wires) {
  const Wiring& wiring = bench_.wiring;
  bench_.net.emit(assembly, wiring.layers_before(range_.first));
  assembly.losses.clear();
  std::map<std::string, Value> tapped;
  const auto take = [&](const Link::Bottom& bottom) {
    Value x = range_.contains(bottom.producer)
                  ? wires.at(bottom.blob)
                  : detach(assembly.blobs.at(wiring.source(bottom.blob)));
    if (bottom.needs_gradient && !tapped.contains(bottom.blob) &&
        std::ranges::contains(shown, bottom.blob, &Shown::name)) {
      // Layers that compute nothing pass their bottom on, so a blob needs a value of its own.
      x = tapped[bottom.blob] = doppio::emit(op::Reshape{}, {x}, x.shape());
    }
    return x;
  };
  for (size_t index = range_.first; index < range_.last; ++index) {
    const Link& link = wiring.links()[index];
    Values bottoms;
    for (const Link::Bottom& bottom : link.bottoms) bottoms.push_back(take(bottom));
    const Values tops = link.layer ? bench_.net.emit_next(assembly, bottoms)
                                   : Values(link.tops.size(), bottoms.front());
    for (size_t i = 0; i < link.tops.size(); ++i) wires[link.tops[i].blob] = tops[i];
  }
  return tapped;
}

void BackwardStretch::emit(Assembly& assembly, const Results& shown, bool is_run) {
  constexpr const char* kReshaped = "backward needs a forward pass with the present shapes";
  Graph& graph = assembly.graph;
  std::map<std::string, Value> wires;
  const std::map<std::string, Value> tapped = emit_forward(assembly, shown, wires);
  std::vector<Seed> seeds;
  for (const auto& [name, diff] : seeds_.blobs()) {
    require(diff.shape() == wires.at(name).shape(), kReshaped);
    seeds.push_back({wires.at(name), read_always(graph, diff.data_buffer(), diff.shape())});
  }
  Values wanted;
  for (const Shown* result : shown) wanted.push_back(tapped.at(result->name));

  const BackwardPass pass = append_backward(bench_.net, assembly, seeds, {}, wanted);
  for (const auto& [parameter, weights, gradient] : pass.parameters) {
    if (!is_run || !gradient) continue;
    const SharedBuffer& diff = parameter->blob.diff_buffer();
    graph.set_origin(parameter->layer);
    write(read_always(graph, diff, weights.shape()) + gradient, diff);
  }
  for (size_t i = 0; i < shown.size(); ++i) {
    const bool fits = wanted[i].count() == shown[i]->blob->count();
    require(fits || !is_run || !bench_.net.holds(shown[i]->name), kReshaped);
    const Value gradient = pass.others[i] ? pass.others[i] : fresh_zeros(graph, wanted[i].shape());
    if (fits) write(gradient, shown[i]->buffer());
  }
}

}  // namespace doppio
