#include "net/passes.hpp"

#include <algorithm>
#include <numeric>

#include "net/backward.hpp"
#include "net/custom_layer.hpp"

namespace doppio {

Passes::Passes(std::shared_ptr<Network> network)
    : network_(std::move(network)), bench_(*network_), ran_in_(wiring().links().size()) {
  for (size_t index = 0; index < ran_in_.size(); ++index) {
    const Link& link = wiring().links()[index];
    if (link.layer && network_->is_dynamic(link.layers_before, link.layers_before + 1)) {
      ends_.insert({index, index + 1});
    }
    const CustomWork* work = link.layer ? CustomWork::of(*link.layer) : nullptr;
    if (!work || !work->cuts_pass()) continue;
    cuts_.push_back(index);
    ends_.insert(index);
    // What the layer wrote during its setup stays.
    for (size_t i = 0; i < link.tops.size(); ++i) {
      const std::string& top = link.tops[i].blob;
      if (!network_->holds(top)) blobs().storage(top) = work->tops[i];
    }
  }
  reshape();
  for (const std::string& name : network_->output_names()) {
    const float weight = network_->loss_weight(name);
    if (weight != 0) std::ranges::fill(blobs().storage(name).mutable_diff(), weight);
  }
}

void Passes::reshape() {
  Assembly shapes(Assembly::Kind::probe);
  network_->emit(shapes);
  for (const auto& [name, value] : shapes.blobs) {
    require(!network_->holds(name) || value.shape() == network_->input(name).shape(),
            "a layer that works in place cannot change the shape of the input \"", name, '"');
    blobs().storage(name).reshape(value.shape());
  }
}

template <class Kind>
std::shared_ptr<Kind> Passes::stretch(Cache<Kind>& cache, Range range) {
  // Each plan has memory and packed weights of its own.
  constexpr size_t kMostRanges = 8;
  if (!cache.contains(range) && cache.size() >= ends_.size() + kMostRanges) {
    for (const auto& [old_range, old] : cache) old->drop_plans();
    cache.clear();
  }
  std::shared_ptr<Kind>& found = cache[range];
  if (!found) found = std::make_shared<Kind>(bench_, range);
  return found;
}

std::shared_ptr<ForwardStretch> Passes::prepare_forward(Range range) {
  auto forward = stretch(forward_, range);
  forward->take_inputs();
  for (size_t link = range.first; link < range.last; ++link) {
    if (ran_in_[link] != forward) ran_in_[link] = forward;
  }
  return forward;
}

float Passes::forward(Range range) {
  network_->next_pass();
  float loss = 0;
  for (size_t first = range.first; first < range.last;) {
    if (std::ranges::binary_search(cuts_, first)) {
      loss += forward_custom(wiring().links()[first++]);
      continue;
    }
    const auto next_end = ends_.upper_bound(first);
    const size_t last = next_end == ends_.end() ? range.last : std::min(*next_end, range.last);
    const size_t begin = wiring().layers_before(first), end = wiring().layers_before(last);
    network_->before_layers(begin, end);
    const auto stretch = prepare_forward({first, last});
    bench_.was_updated = false;
    stretch->run();
    stretch->restore_shapes();
    network_->check_indices();
    network_->after_layers(begin, end);
    loss += stretch->loss();
    first = last;
  }
  return loss;
}

void Passes::backward(Range range) {
  const auto is_cut = [&](size_t link) { return std::ranges::binary_search(cuts_, link); };
  bench_.was_updated = false;
  for (size_t last = range.last; last > range.first;) {
    if (is_cut(last - 1)) {
      backward_custom(wiring().links()[--last]);
      continue;
    }
    size_t first = last - 1;
    while (first > range.first && !is_cut(first - 1) && ran_in_[first - 1] == ran_in_[last - 1]) {
      --first;
    }
    // Layers that have never run are differentiated at the blobs as they are.
    const auto forward = ran_in_[first] ? ran_in_[first] : prepare_forward({first, last});
    const auto backward = stretch(backward_, {first, last});
    backward->take_inputs(*forward);
    backward->run();
    last = first;
  }
}

void Passes::give_blobs(const Link& link) {
  CustomWork& work = *CustomWork::of(*link.layer);
  for (size_t i = 0; i < link.bottoms.size(); ++i) {
    work.bottoms[i] = blobs().look_at(link.bottoms[i].blob, Part::data);
  }
  for (size_t i = 0; i < link.tops.size(); ++i) work.tops[i] = blobs().storage(link.tops[i].blob);
  for (size_t i = 0; i < link.layer->slots.size(); ++i) {
    work.custom->params[i] = link.layer->param(i);
  }
}

float Passes::forward_custom(const Link& link) {
  network_->fill_parameters();
  give_blobs(link);
  CustomWork& work = *CustomWork::of(*link.layer);
  at_place(link.layer->place, [&] { work.forward(); });
  float loss = 0;
  for (size_t i = 0; i < link.tops.size(); ++i) {
    const auto& [name, weight, consumer] = link.tops[i];
    const Blob& top = blobs().storage(name) = work.tops[i];
    blobs().shown(name, Part::data).hidden_by = nullptr;
    if (weight != 0) loss += weight * std::reduce(top.data().begin(), top.data().end());
  }
  return loss;
}

void Passes::backward_custom(const Link& link) {
  if (!link.runs_backward) return;
  for (const auto& [name, weight, consumer] : link.tops) {
    Blob& top = blobs().look_at(name, Part::diff);
    if (weight == 0) continue;
    for (float& diff : top.mutable_diff()) diff = weight + (consumer == Link::kNone ? 0 : diff);
  }
  give_blobs(link);
  std::vector<bool> propagate_down;
  for (const Link::Bottom& bottom : link.bottoms) {
    propagate_down.push_back(bottom.needs_gradient);
    blobs().shown(bottom.blob, Part::diff).hidden_by = nullptr;
  }
  CustomWork& work = *CustomWork::of(*link.layer);
  at_place(link.layer->place,
           [&] { work.custom->backward(work.tops, propagate_down, work.bottoms); });
}

// A plan does it, since clearing on the host would cost a GPU an upload of every diff.
void Passes::clear_param_diffs() {
  bench_.was_updated = false;
  if (!clearing_ || clearing_revision_ != network_->revision()) {
    Assembly zeros(Assembly::Kind::probe);
    for (const SharedParameter& parameter : network_->parameters()) {
      write(fresh_zeros(zeros.graph, parameter->blob.shape()), parameter->blob.diff_buffer());
    }
    clearing_ = network_->compile(zeros);
    clearing_revision_ = network_->revision();
  }
  clearing_->run();
}

void Passes::note_training_pass() {
  const auto forward = prepare_forward(wiring().all());
  forward->skip();
  const auto backward = stretch(backward_, wiring().all());
  backward->take_inputs(*forward);
  backward->skip();
}

void Passes::note_update() {
  bench_.was_updated = true;
  blobs().reveal_held();
}

Profile Passes::profile(int iterations, bool with_backward) {
  require(!is_cut(), "a net with custom layers cannot be timed as one plan");
  network_->begin_pass();
  reshape();
  const auto forward = prepare_forward(wiring().all());
  if (!with_backward) return forward->profile(iterations);
  for (const std::string& name : network_->output_names()) {
    if (network_->loss_weight(name) != 0) continue;
    std::ranges::fill(blobs().storage(name).mutable_diff(), 1e-3f);
  }
  const auto backward = stretch(backward_, wiring().all());
  backward->take_inputs(*forward);
  return backward->profile(iterations);
}

}  // namespace doppio
