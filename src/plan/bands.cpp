#include "plan/bands.hpp"

#include <algorithm>
#include <ranges>

#include "core/parallel.hpp"
#include "plan/chain.hpp"

namespace doppio {
namespace {

constexpr int kLongestChain = 6;
/// So much of a tensor stays in a thread's cache anyway.
constexpr double kCachedBytes = 128 << 10;

// Costs, in the arithmetic operations that a core could do meanwhile.
constexpr double kResult = 20;     // To finish and store one element.
constexpr double kMeeting = 2e5;   // Of the threads, at the end of a job.
constexpr double kTensorByte = 6;  // To leave the cache and come back.
constexpr double kFilterByte = 1;  // To be read once more.
constexpr double kKeptByte = 1;    // To be kept for the next step.

int threads_for(const Job& job) { return job.task.alone ? 1 : thread_count(); }

/// Null unless the job can go by lines.
const Sweep* rows_of(const Job& job) {
  if (job.stage != Stage::main || !job.run_lines || job.task.outputs[0]->bytes() == 0)
    return nullptr;
  if (const auto* pool = std::get_if<op::Pool>(&job.task.op)) return &pool->window.rows;
  const auto* convolution = std::get_if<op::Convolution>(&job.task.op);
  return convolution ? &convolution->window.rows : nullptr;
}

int64_t lines_of(const Job& job) { return job.task.outputs[0]->shape[0] * rows_of(job)->out; }

double work_of(const Task& task) {
  return task.operations() + kResult * static_cast<double>(task.outputs[0]->shape.count());
}

/// Whether `reader` alone uses the result of `writer`, as the image under its window.
bool are_linked(const Job& writer, const Job& reader, const Storage& storage,
                const std::vector<std::vector<int>>& users) {
  if (!rows_of(writer) || !rows_of(reader) || writer.slices != reader.slices) {
    return false;
  }
  const Place place = writer.outputs[0];
  const Tensor &y = *writer.task.outputs[0], &x = *reader.task.inputs[0];
  return reader.inputs[0].block == place.block && users[place.block].size() == 2 &&
         !storage.blocks[place.block].buffer && x.shape == y.shape && y.wider_pitch == 0;
}

Chain chain_of(std::span<const Job> jobs) {
  std::vector<Chain::Link> links;
  for (const Job& job : jobs) {
    links.push_back({job.run_lines, *rows_of(job), job.inputs.size(),
                     job.task.outputs[0]->bytes() / lines_of(job)});
  }
  return {std::move(links), jobs[0].task.outputs[0]->shape[0], threads_for(jobs[0])};
}

/// How long the threads take for these jobs as one.
double cost_of(std::span<const Job> jobs) {
  const Task& last = jobs.back().task;
  const int threads = threads_for(jobs[0]);
  const double share = static_cast<double>(last.outputs[0]->bytes()) / threads;
  double cost = (threads > 1 ? kMeeting : 0) + kTensorByte * std::max(share - kCachedBytes, 0.);
  if (jobs.size() == 1) return cost + work_of(last) / threads;
  // One band would overwrite what lies under another.
  for (const Job& job : jobs) {
    if (std::ranges::contains(job.inputs, jobs.back().outputs[0].block, &Place::block)) {
      return kInfinity;
    }
  }
  const Chain chain = chain_of(jobs);
  double per_step = kKeptByte * chain.kept_bytes();
  for (const auto& [link, job] : std::views::enumerate(jobs)) {
    cost += work_of(job.task) * chain.most_lines(link) / lines_of(job);
    if (job.task.has_input(1)) per_step += kFilterByte * job.task.inputs[1]->bytes();
  }
  return cost + per_step * (chain.steps_per_band() - 1);
}

/// Cuts linked jobs into the chains that cost the least in all.
std::vector<std::span<Job>> cut_chains(std::span<Job> jobs) {
  struct Best {
    double cost;
    int length;  // Of its first chain.
  };
  const int count = static_cast<int>(jobs.size());
  std::vector<Best> from(count + 1);
  for (int first = count - 1; first >= 0; --first) {
    for (int length = 1; length <= std::min(kLongestChain, count - first); ++length) {
      const double cost = cost_of(jobs.subspan(first, length)) + from[first + length].cost;
      if (length == 1 || cost < from[first].cost) from[first] = {cost, length};
    }
  }
  std::vector<std::span<Job>> chains;
  for (int first = 0; first < count; first += from[first].length) {
    chains.push_back(jobs.subspan(first, from[first].length));
  }
  return chains;
}

Job as_one(std::span<Job> jobs, Storage& storage) {
  if (jobs.size() == 1) return std::move(jobs[0]);
  const auto chain = std::make_shared<const Chain>(chain_of(jobs));
  Job whole{.task = {.outputs = jobs.back().task.outputs},
            .slices = jobs[0].slices,
            .routine = [chain](const Launch& launch) { chain->run(launch); },
            .outputs = jobs.back().outputs,
            .workspace = storage.add_block(chain->workspace())};
  for (size_t link = 0; link < jobs.size(); ++link) {
    Job& job = jobs[link];
    if (link > 0) job.inputs[0] = {};
    whole.inputs.append_range(job.inputs);
    whole.task.inputs.append_range(job.task.inputs);
    whole.parts.push_back(
        {std::move(job.entry), [chain, link](const Launch& launch) { chain->run(launch, link); }});
  }
  return whole;
}

}  // namespace

std::vector<Job> join_bands(std::vector<Job> jobs, Storage& storage) {
  const auto users = users_by_block(jobs, storage);
  std::vector<Job> result;
  const auto linked = [&](const Job& a, const Job& b) { return are_linked(a, b, storage, users); };
  for (const std::span<Job> run : jobs | std::views::chunk_by(linked)) {
    if (run.size() == 1) {
      result.push_back(std::move(run[0]));
      continue;
    }
    for (const std::span<Job> chain : cut_chains(run)) result.push_back(as_one(chain, storage));
  }
  return result;
}

}  // namespace doppio
