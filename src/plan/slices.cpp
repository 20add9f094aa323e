#include "plan/slices.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <ranges>

#include "core/parallel.hpp"

namespace doppio {
namespace {

constexpr size_t kSliceBytes = size_t{1} << 20;
/// A larger filter gains more from a whole batch, as every slice would read it again.
constexpr size_t kLargeFilter = size_t{1} << 20;

/// The task's tensors that differ from item to item.
std::vector<Tensor*> batches_of(Task& task) {
  std::vector<Tensor*> batches;
  for (auto* tensors : {&task.inputs, &task.outputs}) {
    for (std::optional<Tensor>& tensor : *tensors) {
      if (tensor && !tensor->steady) batches.push_back(&*tensor);
    }
  }
  return batches;
}

size_t largest_bytes(Task& task) {
  size_t largest = 0;
  for (const Tensor* tensor : batches_of(task)) largest = std::max(largest, tensor->bytes());
  return largest;
}

bool keeps_items_apart(Task& task, int64_t batch) {
  const int rank = task.outputs[0] ? task.outputs[0]->shape.rank() : 0;
  const auto has_items = [&](const Tensor* x) {
    return x->shape.rank() == rank && x->shape[0] == batch;
  };
  if (rank < 3 || !std::ranges::all_of(batches_of(task), has_items)) return false;
  const auto varies = [](const std::optional<Tensor>& x) { return !x || !x->steady; };
  if (std::holds_alternative<op::Convolution>(task.op)) {
    const Tensor& filter = *task.inputs[1];
    return filter.steady && filter.bytes() < kLargeFilter && varies(task.inputs[0]) &&
           varies(task.inputs[3]);
  }
  if (std::holds_alternative<op::Map>(task.op)) {
    return std::ranges::all_of(task.inputs, [&](const std::optional<Tensor>& x) {
      return varies(x) || x->shape.rank() < rank || x->shape[0] == 1;
    });
  }
  // A concatenation along the batch has failed already, by its parts' shapes.
  return std::ranges::all_of(task.inputs, varies) &&
         (std::holds_alternative<op::Pool>(task.op) || std::holds_alternative<op::Lrn>(task.op) ||
          std::holds_alternative<op::Concat>(task.op));
}

/// A number of slices that suits the cache, divides the batch and keeps the threads busy, or 1.
int64_t count_slices(int64_t batch, size_t largest) {
  const int64_t threads = thread_count();
  const int64_t wanted =
      std::min(batch, std::max<int64_t>(ceil_div(largest, kSliceBytes), threads));
  for (int64_t slices = wanted; slices <= std::min(batch, 4 * wanted); ++slices) {
    if (batch % slices == 0 && 5 * slices >= 4 * round_up(slices, threads)) return slices;
  }
  return 1;
}

void cut(std::span<Job*> run, int64_t batch) {
  size_t largest = 0;
  for (Job* job : run) largest = std::max(largest, largest_bytes(job->task));
  const int64_t slices = count_slices(batch, largest);
  if (slices <= 1) return;
  for (Job* job : run) {
    job->slices = slices;
    job->task.alone = true;
    for (Tensor* tensor : batches_of(job->task))
      tensor->shape = tensor->shape.with(0, batch / slices);
  }
}

std::map<int, int> count_uses(std::span<const Job> jobs) {
  std::map<int, int> uses;
  for (const Job& job : jobs) {
    for (const Place place : all_places(job)) ++uses[place.block];
  }
  return uses;
}

/// Where a part finds an operand, given the launch of the whole run.
struct Binding {
  enum class Base : uint8_t { none, input, output, workspace } base = Base::none;
  size_t at = 0;      ///< The index of an operand, or an offset in the thread's workspace.
  size_t stride = 0;  ///< From slice to slice.

  void* address(const Launch& launch, int64_t slice) const {
    if (base == Base::none) return nullptr;
    if (base == Base::workspace) return static_cast<std::byte*>(launch.workspace) + at;
    void* const whole = (base == Base::input ? launch.inputs : launch.outputs)[at];
    return static_cast<std::byte*>(whole) + slice * stride;
  }
};

struct Part {
  std::shared_ptr<const Routine> routine;  ///< The profile runs it too.
  std::vector<Binding> inputs, outputs;
  Binding workspace;
};

/// Each thread takes one slice after another through the parts, in `own_bytes` of the workspace.
Routine over_slices(std::vector<Part> parts, int64_t slices, int64_t threads, size_t own_bytes) {
  return [=, parts = std::move(parts)](const Launch& whole) {
    std::atomic<int64_t> next = 0;
    parallel_for(threads, 1, [&](int64_t thread, int64_t /*last*/) {
      const OneThread alone;
      const Launch own{whole.inputs, whole.outputs,
                       static_cast<std::byte*>(whole.workspace) + thread * own_bytes};
      std::vector<void*> inputs, outputs;
      for (int64_t slice = next++; slice < slices; slice = next++) {
        const auto address = [&](const Binding& binding) { return binding.address(own, slice); };
        for (const Part& part : parts) {
          inputs.assign_range(part.inputs | std::views::transform(address));
          outputs.assign_range(part.outputs | std::views::transform(address));
          (*part.routine)({inputs, outputs, address(part.workspace)});
        }
      }
    });
  };
}

/// Lays out the blocks that only the run uses, at a slice's size. Gives their offsets by block.
std::pair<std::map<int, size_t>, size_t> map_own_blocks(std::span<const Job> run,
                                                        const Storage& storage,
                                                        const std::map<int, int>& all_uses) {
  Storage own;
  std::map<int, Place> stand_ins;
  for (const auto& [block, uses] : count_uses(run)) {
    if (uses < all_uses.at(block) || storage.blocks[block].buffer) continue;
    stand_ins[block] = own.add_block(storage.blocks[block].bytes / run.front().slices);
  }
  std::vector<Job> users;
  for (const Job& job : run) {
    // A workspace is for one slice already.
    if (const int block = job.workspace.block; block >= 0) {
      own.blocks[stand_ins.at(block).block].bytes = storage.blocks[block].bytes;
    }
    Job& user = users.emplace_back();
    for (const Place place : all_places(job)) {
      if (stand_ins.contains(place.block)) user.inputs.push_back(stand_ins[place.block]);
    }
  }
  const MemoryMap map = map_memory(users, own, {});
  std::map<int, size_t> offsets;
  for (const auto& [block, place] : stand_ins) offsets[block] = map.offsets[place.block];
  return {std::move(offsets), map.bytes};
}

Job joined(std::span<Job> run, Storage& storage, const std::map<int, int>& all_uses) {
  const auto [offsets, own_bytes] = map_own_blocks(run, storage, all_uses);
  const int64_t slices = run.front().slices, threads = std::min<int64_t>(thread_count(), slices);
  Job whole{.workspace = storage.add_block(threads * own_bytes)};
  const auto bind = [&](Place place, const std::optional<Tensor>& x,
                        Binding::Base base) -> Binding {
    if (place.block < 0) return {};
    if (const auto own = offsets.find(place.block); own != offsets.end()) {
      return {Binding::Base::workspace, own->second + place.offset};
    }
    std::vector<Place>& places = base == Binding::Base::input ? whole.inputs : whole.outputs;
    places.push_back(place);
    const size_t stride = x->steady ? 0 : x->shape[0] * x->strides()[0] * size_of(x->type);
    return {base, places.size() - 1, stride};
  };

  std::vector<Part> parts;
  for (Job& job : run) {
    Part part{.workspace = bind(job.workspace, {}, Binding::Base::none)};
    for (const auto& [place, x] : std::views::zip(job.inputs, job.task.inputs)) {
      part.inputs.push_back(bind(place, x, Binding::Base::input));
    }
    for (const auto& [place, y] : std::views::zip(job.outputs, job.task.outputs)) {
      part.outputs.push_back(bind(place, y, Binding::Base::output));
    }
    const auto all = std::make_shared<const Routine>(std::move(job.routine));
    if (job.parts.empty()) job.parts.push_back({std::move(job.entry)});
    for (auto& [entry, routine] : job.parts) {
      entry.operations *= static_cast<double>(slices);
      part.routine = routine ? std::make_shared<const Routine>(std::move(routine)) : all;
      whole.parts.push_back({std::move(entry), over_slices({part}, slices, threads, own_bytes)});
    }
    part.routine = all;
    parts.push_back(std::move(part));
  }
  whole.routine = over_slices(std::move(parts), slices, threads, own_bytes);
  return whole;
}

}  // namespace

void cut_batches(std::vector<Job>& jobs) {
  std::vector<Job*> main;
  for (Job& job : jobs) {
    if (job.stage == Stage::main) main.push_back(&job);
  }
  for (auto first = main.begin(); first != main.end();) {
    const Task& task = (*first)->task;
    const int64_t batch =
        std::holds_alternative<op::Convolution>(task.op) ? task.outputs[0]->shape[0] : 0;
    const auto last = std::find_if(first, main.end(), [&](Job* job) {
      return batch < 2 || !keeps_items_apart(job->task, batch);
    });
    if (last - first > 1) cut({first, last}, batch);
    first = std::max(last, first + 1);
  }
}

std::vector<Job> join_slices(std::vector<Job> jobs, Storage& storage) {
  if (std::ranges::all_of(jobs, [](const Job& job) { return job.slices == 1; })) return jobs;
  const std::map<int, int> all_uses = count_uses(jobs);
  const auto same_run = [](const Job& a, const Job& b) {
    return a.slices > 1 && a.slices == b.slices;
  };
  std::vector<Job> result;
  for (const auto run : jobs | std::views::chunk_by(same_run)) {
    result.push_back(run.front().slices > 1 ? joined(run, storage, all_uses)
                                            : std::move(run.front()));
  }
  return result;
}

}  // namespace doppio
