#include "plan/gather.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "doppio/error.hpp"
#include "graph/gathering.hpp"

namespace doppio {
namespace {

/// Fewer jobs gain more from running beside others.
constexpr size_t kFewest = 4;

/// Which of `jobs` could run before all that precede them in this range.
template <class Jobs>
std::vector<Job*> free_to_lead(Jobs&& jobs, const Storage& storage) {
  std::vector<bool> written(storage.blocks.size()), used(storage.blocks.size());
  const auto touches = [](const std::vector<Place>& places, const std::vector<bool>& blocks) {
    return std::ranges::any_of(places, [&](Place x) { return x.block >= 0 && blocks[x.block]; });
  };
  std::vector<Job*> found;
  for (Job& job : jobs) {
    if (!touches(job.inputs, written) && !touches(job.outputs, used)) found.push_back(&job);
    for (const Place place : all_places(job)) used[place.block] = true;
    for (const Place place : job.outputs) {
      if (place.block >= 0) written[place.block] = true;
    }
  }
  return found;
}

Job as_one(const std::vector<Job*>& kin) {
  struct Part {
    Routine routine;
    size_t first_input, inputs, first_output, outputs;
  };
  Job whole{.entry = {text('(', kin.size(), " kernels)"), kin[0]->entry.work, "gathered"}};
  std::vector<Part> parts;
  for (Job* job : kin) {
    parts.push_back({std::exchange(job->routine, {}), whole.inputs.size(), job->inputs.size(),
                     whole.outputs.size(), job->outputs.size()});
    whole.inputs.append_range(job->inputs);
    whole.outputs.append_range(job->outputs);
  }
  whole.routine = [parts = std::move(parts)](const Launch& launch) {
    Gathering gathering;
    for (const Part& part : parts) {
      part.routine({.inputs = launch.inputs.subspan(part.first_input, part.inputs),
                    .outputs = launch.outputs.subspan(part.first_output, part.outputs),
                    .stream = launch.stream,
                    .gathering = &gathering});
    }
    gathering.launch(launch.stream);
  };
  return whole;
}

/// Takes the routines from those of `jobs` that it joins.
std::vector<Job> gather(const std::vector<Job*>& jobs, const Storage& storage) {
  const auto is_small = [&](Place x) { return storage.blocks[x.block].bytes < kSmallBlock; };
  std::map<std::string, std::vector<Job*>> by_kin;
  for (Job* job : jobs) {
    if (job->routine && !job->kin.empty() && std::ranges::all_of(all_places(*job), is_small)) {
      by_kin[job->kin].push_back(job);
    }
  }
  std::vector<Job> gathered;
  for (const std::vector<Job*>& kin : by_kin | std::views::values) {
    if (kin.size() >= kFewest) gathered.push_back(as_one(kin));
  }
  return gathered;
}

}  // namespace

std::vector<Job> gather_small_jobs(std::vector<Job> jobs, const Storage& storage) {
  const auto main = std::ranges::equal_range(jobs, Stage::main, {}, &Job::stage);
  std::vector<Job> result = gather(free_to_lead(main, storage), storage);
  std::vector<Job> last = gather(free_to_lead(main | std::views::reverse, storage), storage);
  std::erase_if(jobs, [](const Job& job) { return !job.routine; });
  result.append_range(jobs | std::views::as_rvalue);
  result.append_range(last | std::views::as_rvalue);
  std::ranges::stable_sort(result, {}, &Job::stage);
  return result;
}

}  // namespace doppio
