#include "plan/schedule.hpp"

#include <algorithm>
#include <bitset>
#include <ranges>
#include <set>

#include "plan/arena.hpp"

namespace doppio {
namespace {

Stage stage_of(const Node& node, const Storage& storage, const std::vector<int>& readers) {
  const Value y = node.outputs[0];
  if (y.tensor().steady) return Stage::prepare;
  if (!formula_of<Copy>(node.op)) return Stage::main;
  const int block = storage.of(y).block;
  if (storage.blocks[block].buffer) {
    return readers[block] == 0 ? Stage::convert_outputs : Stage::main;
  }
  const auto* read = std::get_if<op::Read>(&node.inputs[0].producer().op);
  const bool from_user = read && read->changes == op::Read::Changes::by_user;
  return from_user && y.tensor().wider_pitch == 0 ? Stage::convert_inputs : Stage::main;
}

/// Drops each wait that another of the same job's waits implies. It looks only so far back, to
/// stay linear in the number of jobs.
void drop_implied_waits(std::span<Job> jobs) {
  constexpr size_t kHorizon = 4096;
  std::vector<std::bitset<kHorizon>> ancestors(std::min(jobs.size(), kHorizon));  // A ring.
  for (size_t index = 0; index < jobs.size(); ++index) {
    std::bitset<kHorizon> reached;  // By their distance from this job.
    std::vector<int> waits = std::exchange(jobs[index].after, {});
    std::ranges::sort(waits, std::greater{});
    waits.erase(std::ranges::unique(waits).begin(), waits.end());
    for (const int wait : waits) {
      const size_t distance = index - wait;
      if (distance < kHorizon && reached[distance]) continue;
      jobs[index].after.push_back(wait);
      if (distance < kHorizon) reached |= ancestors[wait % kHorizon] << distance;
    }
    ancestors[index % kHorizon] = reached.set(0);
  }
}

/// Turns waits among all the jobs into the fewest within each stage.
void keep_waits_within_stages(std::vector<Job>& jobs) {
  for (auto first = jobs.begin(); first != jobs.end();) {
    const auto last = std::ranges::upper_bound(jobs, first->stage, {}, &Job::stage);
    const int start = static_cast<int>(first - jobs.begin());
    for (auto job = first; job != last; ++job) {
      std::erase_if(job->after,
                    [&](int wait) { return wait < start || wait >= job - jobs.begin(); });
      for (int& wait : job->after) wait -= start;
    }
    drop_implied_waits({first, last});
    first = last;
  }
}

/// Arenas that lie one after the other: a common one, and one for each size that is kept apart.
class Arenas {
 public:
  explicit Arenas(const Storage& storage) : storage_(storage), keys_(storage.blocks.size()) {}

  /// Keeps the block among those of its size, unless that would take too much memory.
  void keep_apart(int block) {
    constexpr size_t kLargest = size_t{16} << 20, kAllSizes = size_t{48} << 20;
    const size_t bytes = storage_.blocks[block].bytes;
    if (!arenas_.contains(bytes)) {
      if (bytes > kLargest || sizes_ + bytes > kAllSizes) return;
      sizes_ += bytes;
      arenas_[bytes] = {};
    }
    keys_[block] = bytes;
  }

  Arena& of(int block) { return arenas_[keys_[block]]; }

  /// Turns offsets within each arena into those from the start of all.
  MemoryMap join(std::vector<size_t> offsets) const {
    std::map<size_t, size_t> starts;
    size_t bytes = 0;
    for (const auto& [key, arena] : arenas_)
      starts[key] = std::exchange(bytes, bytes + arena.size());
    for (auto&& [offset, key] : std::views::zip(offsets, keys_)) offset += starts[key];
    return {bytes, std::move(offsets)};
  }

 private:
  const Storage& storage_;
  std::vector<size_t> keys_;  // For each block its size, or 0 for the common arena.
  std::map<size_t, Arena> arenas_;
  size_t sizes_ = 0;
};

}  // namespace

std::vector<Place> all_places(const Job& job) {
  std::vector<Place> places = job.inputs;
  places.append_range(job.outputs);
  places.push_back(job.workspace);
  std::erase_if(places, [](Place place) { return place.block < 0; });
  return places;
}

std::vector<Job> list_jobs(Graph& graph, const Storage& storage, bool allow_tf32) {
  const auto has_kernel = [](const Node& node) {
    return std::visit([]<class T>(const T&) { return !Notional<T>; }, node.op);
  };
  std::vector<int> readers(storage.blocks.size());
  for (const Node& node : graph.nodes()) {
    for (const Value x : node.inputs) {
      if (x && has_kernel(node)) ++readers[storage.of(x).block];
    }
  }

  std::vector<Job> jobs;
  for (const Node& node : graph.nodes()) {
    if (!has_kernel(node)) continue;
    Job& job = jobs.emplace_back(Job{.stage = stage_of(node, storage, readers),
                                     .task = {.op = node.op, .allow_tf32 = allow_tf32},
                                     .origin = node.origin});
    const auto describe = [&](const Values& values, auto& tensors, std::vector<Place>& places) {
      for (const Value value : values) {
        places.push_back(storage.of(value));
        tensors.push_back(places.back().block < 0 ? std::nullopt : std::optional(value.tensor()));
      }
    };
    describe(node.inputs, job.task.inputs, job.inputs);
    describe(node.outputs, job.task.outputs, job.outputs);
  }
  return jobs;
}

std::vector<Job> choose_kernels(std::vector<Job> drafts, Storage& storage, Tuner& tuner) {
  std::vector<Job> jobs;
  for (Job& job : drafts) {
    const Task& task = job.task;
    auto [name, kernel] = tuner.choose(task);
    if (kernel.packing) {
      const int input = kernel.packing->input;
      const Place packed = storage.add_block(kernel.packing->bytes);
      jobs.push_back({.stage = task.inputs[input]->steady ? Stage::prepare : job.stage,
                      .origin = job.origin,
                      .work = "pack",
                      .kernel = name,
                      .routine = std::move(kernel.packing->run),
                      .inputs = {std::exchange(job.inputs[input], packed)},
                      .outputs = {packed}});
    }
    if (kernel.workspace > 0) job.workspace = storage.add_block(kernel.workspace);
    job.work = task.name();
    job.kernel = std::move(name);
    job.operations = task.operations();
    job.routine = std::move(kernel.run);
    jobs.push_back(std::move(job));
  }
  std::ranges::stable_sort(jobs, {}, &Job::stage);
  return jobs;
}

void queue_large_jobs(std::vector<Job>& jobs, const Storage& storage) {
  // A launch takes as long as moving this many bytes.
  constexpr size_t kLaunch = size_t{6} << 20, kLarge = size_t{32} << 20;
  size_t large = 0, small = 0;
  for (const Job& job : jobs) {
    size_t bytes = 0;
    for (const Place place : all_places(job)) bytes += storage.blocks[place.block].bytes;
    if (job.stage == Stage::main) (bytes < kLarge ? small : large) += kLaunch + bytes;
  }
  if (large < 4 * small) return;
  for (int index = 1; index < std::ssize(jobs); ++index) jobs[index].after.push_back(index - 1);
}

MemoryMap map_memory(std::vector<Job>& jobs, const Storage& storage, Recycling recycling) {
  const size_t count = storage.blocks.size();
  std::vector<std::vector<int>> users(count), writers(count), predecessors(count);
  for (int index = 0; index < std::ssize(jobs); ++index) {
    for (const Place place : all_places(jobs[index])) users[place.block].push_back(index);
  }

  // What an early stage leaves for a later one must outlast runs in which that stage is skipped.
  // It is laid out first, so that it lies where nothing else ever does.
  Arenas arenas(storage);
  std::vector<size_t> offsets(count);
  std::set<int> passing, living;
  for (int block = 0; block < static_cast<int>(count); ++block) {
    if (storage.blocks[block].buffer || users[block].empty()) continue;
    const Stage born = jobs[users[block].front()].stage;
    const bool lasting = born == Stage::convert_inputs ||
                         (born == Stage::prepare && jobs[users[block].back()].stage != born);
    if (lasting || storage.blocks[block].bytes < recycling.from) {
      offsets[block] = arenas.of(block).take(block, storage.blocks[block].bytes).offset;
    } else {
      passing.insert(block);
      if (recycling.by_size && born == Stage::main) arenas.keep_apart(block);
    }
  }

  for (int index = 0; index < std::ssize(jobs); ++index) {
    Job& job = jobs[index];
    const auto wait_for = [&](const std::vector<int>& others) { job.after.append_range(others); };
    for (const Place place : all_places(job)) {
      if (passing.erase(place.block) == 0) continue;
      Arena::Lot lot = arenas.of(place.block).take(place.block, storage.blocks[place.block].bytes);
      offsets[place.block] = lot.offset;
      predecessors[place.block] = std::move(lot.predecessors);
      living.insert(place.block);
    }
    for (const Place place : job.inputs) {
      if (place.block >= 0) wait_for(writers[place.block]);
    }
    for (const Place place : job.outputs) {
      if (place.block < 0) continue;
      if (storage.blocks[place.block].buffer) wait_for(users[place.block]);
      writers[place.block].push_back(index);
    }
    for (const Place place : all_places(job)) {
      for (const int block : predecessors[place.block]) wait_for(users[block]);
      if (users[place.block].back() == index && living.erase(place.block) != 0) {
        arenas.of(place.block).give_back(offsets[place.block], storage.blocks[place.block].bytes);
      }
    }
  }
  keep_waits_within_stages(jobs);
  return arenas.join(std::move(offsets));
}

}  // namespace doppio
