#include "plan/plan.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "core/parallel.hpp"
#include "doppio/error.hpp"
#include "plan/bands.hpp"
#include "plan/fuse_gradients.hpp"
#include "plan/gather.hpp"
#include "plan/lower.hpp"
#include "plan/schedule.hpp"
#include "plan/slices.hpp"
#include "plan/waits.hpp"

namespace doppio {
namespace {

/// Nothing may be kept between runs that derives from a buffer which the run itself changes.
void mark_written_buffers(Graph& graph) {
  std::set<const Buffer*> written;
  for (const Node& node : graph.nodes()) {
    if (const auto* write = std::get_if<op::Write>(&node.op)) written.insert(write->buffer.get());
  }
  for (Node& node : graph.nodes()) {
    auto* read = std::get_if<op::Read>(&node.op);
    if (read && written.contains(read->buffer.get())) read->changes = op::Read::Changes::always;
  }
}

/// Takes the first axis of the largest tensor for the batch, and all but the stored tensors without
/// that axis to grow with it.
[[noreturn]] void refuse(Graph& graph, size_t needed, size_t capacity) {
  Shape largest;
  for (const Node& node : graph.nodes()) {
    for (const Value y : node.outputs) {
      if (y && y.count() > largest.count()) largest = y.shape();
    }
  }
  size_t fixed = 0;
  for (const Node& node : graph.nodes()) {
    if (!std::holds_alternative<op::Read>(node.op)) continue;
    const Tensor& stored = node.outputs[0].tensor();
    if (stored.steady || stored.shape.rank() == 0 || stored.shape[0] != largest[0]) {
      fixed += stored.bytes();
    }
  }
  const size_t batch =
      fixed < capacity ? (capacity - fixed) / ceil_div(needed - fixed, largest[0]) : 0;
  fail("the net needs ", needed >> 20, " MiB, but the device has ", capacity >> 20, " MiB: ",
       batch > 0 ? text("a batch of about ", batch, " would fit") : "no batch size would fit");
}

size_t total_bytes(const MemoryMap& map, const Storage& storage) {
  size_t bytes = map.bytes;
  for (const Block& block : storage.blocks) bytes += block.buffer ? block.bytes : 0;
  return bytes;
}

/// Refuses what would not fit with any kernels, before time and memory go into choosing them.
void check_fits(Graph& graph, const std::vector<Job>& drafts, const Storage& draft_storage,
                size_t capacity) {
  size_t unshared = 0;
  for (const Block& block : draft_storage.blocks) unshared += block.bytes;
  if (unshared <= capacity) return;
  Storage storage = draft_storage;
  std::vector<Job> jobs = drafts;
  std::ranges::stable_sort(jobs, {}, &Job::stage);
  jobs = join_slices(std::move(jobs), storage);
  const size_t needed = total_bytes(map_memory(jobs, storage, {}), storage);
  if (needed > capacity) refuse(graph, needed, capacity);
}

/// A GPU overlaps the small jobs of separate branches. The CPU gains more from a warm cache.
Recycling recycling_for(const Backend& backend, const PlanOptions& options) {
  if (!options.optimize) return {.from = SIZE_MAX};
  if (backend.is_host()) return {.by_size = thread_count() > 1};
  return {.from = kSmallBlock};
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

/// Each step's median time in its turn, with the caches as the steps before it leave them.
std::vector<double> time_in_turn(Backend& backend, const std::vector<Step>& steps, int rounds) {
  std::vector<std::vector<double>> samples(steps.size());
  for (int round = 0; round < rounds; ++round) {
    for (auto&& [step, own] : std::views::zip(steps, samples)) {
      own.push_back(backend.time([&] { backend.run({&step, 1}); }));
    }
  }
  return samples | std::views::transform(median) | std::ranges::to<std::vector>();
}

std::vector<double> time_each(Backend& backend, const std::vector<Step>& steps, int iterations) {
  constexpr int kMostRounds = 9;
  if (backend.is_host()) return time_in_turn(backend, steps, std::min(iterations, kMostRounds));
  // A GPU's steps are too short to be timed in their turn, so each is repeated.
  std::vector<double> times;
  for (const Step& step : steps) times.push_back(time_steps(backend, {step}));
  return times;
}

void remove_repeats(std::vector<SharedBuffer>& buffers) {
  std::ranges::sort(buffers);
  buffers.erase(std::unique(buffers.begin(), buffers.end()), buffers.end());
}

}  // namespace

Plan::Plan(Graph& graph, std::shared_ptr<Backend> backend, const PlanOptions& options)
    : backend_(std::move(backend)) {
  const Precision precision = backend_->is_host() ? Precision::fp32 : options.precision;
  mark_written_buffers(graph);
  graph.prune();
  if (options.optimize && fuses_gradients(*backend_, precision)) fuse_gradients(graph);
  lower(graph, narrow_type(precision));
  Storage storage = place_values(graph, options.optimize);
  Tuner tuner(*backend_, options);
  std::vector<Job> jobs = list_jobs(graph, storage, precision == Precision::tf32);
  if (backend_->is_host() && options.optimize) cut_batches(jobs);
  check_fits(graph, jobs, storage, backend_->capacity());
  jobs = choose_kernels(std::move(jobs), storage, tuner);
  if (backend_->is_host()) jobs = join_bands(std::move(jobs), storage);
  jobs = join_slices(std::move(jobs), storage);
  if (!backend_->is_host() && options.optimize) jobs = gather_small_jobs(std::move(jobs), storage);

  const MemoryMap map = map_memory(jobs, storage, recycling_for(*backend_, options));
  if (!backend_->is_host()) add_waits(jobs, storage, map);
  bytes_ = total_bytes(map, storage);
  if (bytes_ > backend_->capacity()) refuse(graph, bytes_, backend_->capacity());
  memory_ = backend_->allocate(map.bytes);

  const auto address = [&](Place place, std::vector<SharedBuffer>& buffers) -> void* {
    if (place.block < 0) return nullptr;
    const SharedBuffer& buffer = storage.blocks[place.block].buffer;
    if (!buffer) return memory_.get() + map.offsets[place.block] + place.offset;
    return buffers.emplace_back(buffer)->address(backend_);
  };
  const std::array sequences{&prepare_, &convert_inputs_, &main_, &convert_outputs_};
  for (Job& job : jobs) {
    Sequence& sequence = *sequences[static_cast<size_t>(job.stage)];
    Step& step = sequence.steps.emplace_back(Step{.routine = std::move(job.routine)});
    for (const Place x : job.inputs) step.inputs.push_back(address(x, sequence.sources));
    for (const Place y : job.outputs) step.outputs.push_back(address(y, written_));
    step.workspace = address(job.workspace, written_);
    step.after = std::move(job.after);
    if (job.stage != Stage::main) continue;
    if (job.parts.empty()) job.parts.push_back({job.entry});
    for (Job::Part& part : job.parts) parts_.emplace_back(main_.steps.size() - 1, std::move(part));
  }
  for (const Sequence* sequence : sequences) {
    read_.append_range(sequence->sources);
  }
  remove_repeats(read_);
  remove_repeats(written_);
}

bool Plan::Sequence::became_stale() {
  uint64_t sum = 0;
  for (const SharedBuffer& buffer : sources) sum += buffer->version();
  return std::exchange(versions, sum) != sum;
}

void Plan::run() {
  for (const SharedBuffer& buffer : read_) buffer->send();
  if (prepare_.became_stale()) {
    backend_->run(prepare_.steps);
    // Kernels may fetch packed weights without waiting for the kernels before them.
    backend_->wait();
  }
  if (convert_inputs_.became_stale()) backend_->run(convert_inputs_.steps);
  run_main();
  backend_->run(convert_outputs_.steps);
  for (const SharedBuffer& buffer : written_) buffer->written();
}

// Recording pays only from the second run on.
void Plan::run_main() {
  if (!std::exchange(has_run_, true)) return backend_->run(main_.steps);
  if (!replay_) replay_ = backend_->record(main_.steps);
  replay_();
}

Profile Plan::profile(int iterations) {
  run();
  run();
  Profile profile{.bytes = bytes_};

  // A GPU's runs are timed in bursts, as they come in use: alone, one would wait for its launch.
  const int burst = backend_->is_host() ? 1 : 10;
  std::vector<double> samples(ceil_div(iterations, burst));
  for (double& sample : samples) {
    sample = backend_->time([&] {
      for (int i = 0; i < burst; ++i) run_main();
    });
  }
  profile.ms = median(samples) / burst;

  std::vector<Step> steps;
  for (const auto& [index, part] : parts_) {
    const Step& whole = main_.steps[index];
    const Routine& routine = part.routine ? part.routine : whole.routine;
    profile.entries.push_back(part.entry);
    steps.push_back({[&](const Launch& launch) {
      routine({whole.inputs, whole.outputs, whole.workspace, launch.stream});
    }});
  }
  const std::vector<double> times = time_each(*backend_, steps, iterations);
  for (auto&& [entry, ms] : std::views::zip(profile.entries, times)) entry.ms = ms;
  for (const Sequence* sequence : {&convert_inputs_, &convert_outputs_}) {
    if (!sequence->steps.empty()) profile.conversion_ms += time_steps(*backend_, sequence->steps);
  }
  run();
  return profile;
}

}  // namespace doppio
