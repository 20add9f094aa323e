#include "plan/schedule.hpp"

#include <algorithm>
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
                                     .entry = {node.origin}});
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
                      .entry = {job.entry.layer, "pack", name},
                      .routine = std::move(kernel.packing->run),
                      .kin = std::move(kernel.packing->kin),
                      .inputs = {std::exchange(job.inputs[input], packed)},
                      .outputs = {packed}});
    }
    if (kernel.workspace > 0) job.workspace = storage.add_block(kernel.workspace);
    job.entry = {job.entry.layer, task.name(), std::move(name), task.operations()};
    job.routine = std::move(kernel.run);
    job.run_lines = std::move(kernel.run_lines);
    job.kin = std::move(kernel.kin);
    jobs.push_back(std::move(job));
  }
  std::ranges::stable_sort(jobs, {}, &Job::stage);
  return jobs;
}

std::vector<std::vector<int>> users_by_block(const std::vector<Job>& jobs, const Storage& storage) {
  std::vector<std::vector<int>> users(storage.blocks.size());
  for (int index = 0; index < std::ssize(jobs); ++index) {
    for (const Place place : all_places(jobs[index])) users[place.block].push_back(index);
  }
  return users;
}

MemoryMap map_memory(const std::vector<Job>& jobs, const Storage& storage, Recycling recycling) {
  const size_t count = storage.blocks.size();
  const auto users = users_by_block(jobs, storage);
  std::vector<std::vector<int>> predecessors(count);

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
    const std::vector<Place> places = all_places(jobs[index]);
    for (const Place place : places) {
      if (passing.erase(place.block) == 0) continue;
      Arena::Lot lot = arenas.of(place.block).take(place.block, storage.blocks[place.block].bytes);
      offsets[place.block] = lot.offset;
      predecessors[place.block] = std::move(lot.predecessors);
      living.insert(place.block);
    }
    for (const Place place : places) {
      if (users[place.block].back() == index && living.erase(place.block) != 0) {
        arenas.of(place.block).give_back(offsets[place.block], storage.blocks[place.block].bytes);
      }
    }
  }
  MemoryMap map = arenas.join(std::move(offsets));
  map.predecessors = std::move(predecessors);
  return map;
}

}  // namespace doppio
