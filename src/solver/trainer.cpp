#include "solver/trainer.hpp"

#include "solver/settings.hpp"

namespace doppio {
namespace {

Value read_data(Graph& graph, const Blob& blob) {
  return read(graph, blob.data_buffer(), blob.shape(), op::Read::Changes::always);
}

/// The small gradients are joined first, which costs less than a reduction for each.
Value sum_of_squares(const std::vector<ParameterGradient>& gradients) {
  constexpr int64_t kSmall = 1 << 18;
  Values vectors, small;
  for (const ParameterGradient& entry : gradients) {
    const int64_t count = entry.gradient.count();
    (count < kSmall ? small : vectors).push_back(reshape(entry.gradient, {count}));
  }
  if (!small.empty()) vectors.push_back(concat(small, 0));
  for (Value& vector : vectors) vector = reduce(vector, {1}, {op::Reduce::Kind::square_sum});
  return sum(concat(vectors, 0));
}

}  // namespace

Trainer::Trainer(Passes& passes, const proto::SolverParameter& settings,
                 const std::shared_ptr<Team>& team)
    : passes_(passes),
      net_(passes.network()),
      settings_(settings),
      rule_(update_rule(settings)),
      keeps_steps_(settings.snapshot_diff()) {
  for (const SharedParameter& parameter : net_.parameters()) {
    const Shape& shape = parameter->blob.shape();
    history_.emplace(parameter.get(), std::array{Blob(shape), Blob(shape)});
    sums_.emplace(parameter.get(), shape);
  }
  if (net_.options().precision == Precision::fp16 && !net_.backend()->is_host()) {
    loss_scale_ = make_buffer(std::vector{4096.f});
  }
  if (team) exchange_.emplace(team, net_.options().device);
}

Value Trainer::read_loss_scale(Graph& graph) const {
  return loss_scale_ ? read(graph, loss_scale_, {}, op::Read::Changes::always)
                     : filled(graph, {}, 1);
}

void Trainer::compile() {
  Assembly pass(Assembly::Kind::pass);
  net_.emit(pass);
  record_results(pass);
  auto gradients =
      append_backward(net_, pass, {}, loss_scale_ ? read_loss_scale(pass.graph) : Value{})
          .parameters;
  std::erase_if(gradients, [](const auto& entry) { return entry.parameter->lr_mult == 0; });

  if (settings_.iter_size() == 1) {
    append_updates(pass.graph, gradients, false);
  } else {
    Assembly update(Assembly::Kind::probe);
    for (auto& [parameter, weights, gradient] : gradients) {
      const Blob& total = sums_.at(parameter);
      pass.graph.set_origin(parameter->layer);
      if (gradient) write(read_data(pass.graph, total) + gradient, total.data_buffer());
      weights = read_data(update.graph, parameter->blob);
      gradient = read_data(update.graph, total);
    }
    append_updates(update.graph, gradients, false);
    for (const auto& [parameter, weights, gradient] : gradients) {
      write(fresh_zeros(update.graph, weights.shape()), sums_.at(parameter).data_buffer());
    }
    update_ = net_.compile(update);
  }
  pass_ = net_.compile(pass);
  planned_layout_ = layout();
}

InputLayout Trainer::layout() {
  InputLayout bound = net_.input_layout();
  for (const std::string& name : net_.output_names()) {
    const Blob& output = passes_.blobs().storage(name);
    bound.emplace_back(output.shape(), output.data_buffer());
  }
  return bound;
}

void Trainer::drop_stale_plans() {
  if (std::exchange(planned_revision_, net_.revision()) == net_.revision()) return;
  pass_ = nullptr;
  update_from_diffs_ = nullptr;
}

void Trainer::record_results(Assembly& pass) {
  for (const auto& [name, value] : pass.blobs) passes_.blobs().storage(name).reshape(value.shape());
  for (const std::string& name : net_.output_names()) {
    write(pass.blobs.at(name), passes_.blobs().storage(name).data_buffer());
  }
  const Value loss = pass.total_loss(), losses = read_data(pass.graph, losses_);
  const Value placed = map(WhereSame{}, loss, numbers_along(losses, 0),
                           slice(read_data(pass.graph, schedule_), 0, 2, 1));
  write(map(Add{1, 1.f / static_cast<float>(settings_.iter_size())}, losses, placed),
        losses_.data_buffer());
}

/// Clipping and loss scaling need the norm of all gradients, and so hold every update back until
/// the backward pass has ended. Without them a large update runs once its gradient is there.
Value Trainer::gradient_factor(Graph& graph, const std::vector<ParameterGradient>& gradients,
                               bool is_scaled) {
  const auto batches = static_cast<float>(settings_.iter_size());
  const bool clips = settings_.clip_gradients() >= 0;
  if (gradients.empty() || (!clips && !is_scaled)) return filled(graph, {}, 1 / batches);

  const Value scale = is_scaled ? read_loss_scale(graph) : filled(graph, {}, 1);
  const Value factor = map(GradientFactor{clips ? settings_.clip_gradients() : kInfinity, batches},
                           sum_of_squares(gradients), scale);
  if (is_scaled) write(map(NextLossScale{}, scale, factor), loss_scale_);
  return factor;
}

void Trainer::append_updates(Graph& graph, std::vector<ParameterGradient> gradients,
                             bool from_diffs) {
  graph.set_origin("solver");
  // A parameter that no loss depends on still decays.
  for (auto& [parameter, weights, gradient] : gradients) {
    if (!gradient) gradient = fresh_zeros(graph, weights.shape());
  }
  if (exchange_) exchange_->average(graph, gradients);
  const Value schedule = read_data(graph, schedule_);
  const Value factor = gradient_factor(graph, gradients, loss_scale_ && !from_diffs);
  for (const auto& [parameter, weights, gradient] : gradients) {
    UpdateRule rule = rule_;
    rule.rate_multiplier = parameter->lr_mult;
    rule.decay *= parameter->decay_mult;
    const auto& [first, second] = history_.at(parameter);
    const bool has_second = rule.history_count() == 2;

    graph.set_origin(parameter->layer);
    const Values next = graph.add(op::Update{rule},
                                  {weights, gradient, schedule, factor, read_data(graph, first),
                                   has_second ? read_data(graph, second) : Value{}},
                                  std::vector<Tensor>(4, {weights.shape()}));
    write(next[0], parameter->blob.data_buffer());
    write(next[1], first.data_buffer());
    if (has_second) write(next[2], second.data_buffer());
    if (keeps_steps_ || from_diffs) write(next[3], parameter->blob.diff_buffer());
  }
}

void Trainer::set_schedule(int iteration, float rate) {
  const double t = iteration + 1.0;
  const double correction =
      std::sqrt(1 - std::pow(rule_.momentum2, t)) / (1 - std::pow(rule_.momentum, t));
  std::ranges::copy(std::array{rate, static_cast<float>(correction), static_cast<float>(pending_)},
                    schedule_.mutable_data().begin());
}

void Trainer::step(int iteration, float rate, const std::function<void()>& before_update) {
  if (before_update || passes_.is_cut()) return step_in_parts(iteration, rate, before_update);
  drop_stale_plans();
  set_schedule(iteration, rate);
  for (int pass = 0; pass < settings_.iter_size(); ++pass) {
    net_.begin_pass();
    if (!pass_ || net_.is_dynamic() || layout() != planned_layout_) compile();
    pass_->run();
    net_.end_pass();
  }
  if (update_) update_->run();
  ++pending_;
  has_unshown_step_ = keeps_steps_;
}

void Trainer::step_in_parts(int iteration, float rate, const std::function<void()>& before_update) {
  require(!loss_scale_, "fp16 needs its loss scaled, which custom layers and callbacks would not ",
          "heed: train in bf16");
  has_unshown_step_ = false;
  passes_.clear_param_diffs();
  float loss = 0;
  for (int pass = 0; pass < settings_.iter_size(); ++pass) {
    loss += passes_.forward(passes_.wiring().all());
    passes_.backward(passes_.wiring().all());
  }
  if (before_update) before_update();
  update(iteration, rate);
  losses_.mutable_data()[pending_++] = loss / static_cast<float>(settings_.iter_size());
}

void Trainer::update(int iteration, float rate) {
  drop_stale_plans();
  if (!update_from_diffs_) {
    Assembly update(Assembly::Kind::probe);
    std::vector<ParameterGradient> gradients;
    for (const SharedParameter& parameter : net_.parameters()) {
      if (parameter->lr_mult == 0) continue;
      const Blob& blob = parameter->blob;
      gradients.push_back(
          {parameter.get(), read_data(update.graph, blob),
           read(update.graph, blob.diff_buffer(), blob.shape(), op::Read::Changes::always)});
    }
    append_updates(update.graph, gradients, true);
    update_from_diffs_ = net_.compile(update);
  }
  set_schedule(iteration, rate);
  update_from_diffs_->run();
  passes_.note_update();
}

void Trainer::keep_steps() {
  if (!std::exchange(keeps_steps_, true)) pass_ = nullptr;
}

void Trainer::show_last_step() {
  if (!std::exchange(has_unshown_step_, false)) return;
  passes_.note_training_pass();
  passes_.note_update();
}

std::vector<float> Trainer::take_losses() {
  const std::span<float> all = losses_.mutable_data();
  std::vector<float> losses(all.begin(), all.begin() + std::exchange(pending_, 0));
  std::ranges::fill(all, 0.f);
  return losses;
}

std::vector<io::Array> Trainer::history() const {
  std::vector<io::Array> arrays;
  for (int series = 0; series < rule_.history_count(); ++series) {
    for (const SharedParameter& parameter : net_.parameters()) {
      const Blob& blob = history_.at(parameter.get())[series];
      arrays.push_back({blob.shape(), {blob.data().begin(), blob.data().end()}});
    }
  }
  return arrays;
}

void Trainer::set_history(std::vector<io::Array> history) {
  const size_t count = net_.parameters().size();
  require(history.size() == count * rule_.history_count(), "the state has ", history.size(),
          " history blobs, but this net and solver type need ", count * rule_.history_count());
  for (size_t i = 0; i < history.size(); ++i) {
    const Parameter* parameter = net_.parameters()[i % count].get();
    require(std::ssize(history[i].values) == parameter->blob.count(), "history blob ", i,
            " has the shape ", history[i].shape, ", but layer \"", parameter->layer, "\" needs ",
            parameter->blob.shape());
    history_.at(parameter)[i / count].data_buffer()->assign(std::move(history[i].values));
  }
}

Profile Trainer::profile(int iterations) {
  require(!passes_.is_cut(), "a net with custom layers cannot be timed as one plan");
  // At a rate of 0 the update does all its work, but one batch cannot drive the weights to NaN.
  step(0, 0);
  Profile profile = pass_->profile(iterations);
  if (update_) {
    const Profile update = update_->profile(iterations);
    profile.ms = profile.ms * settings_.iter_size() + update.ms;
    profile.entries.append_range(update.entries);
  }
  take_losses();
  return profile;
}

}  // namespace doppio
