#include "plan/waits.hpp"

#include <algorithm>
#include <bitset>
#include <ranges>

namespace doppio {
namespace {

/// For each job, the earlier ones whose results it reads, or that use a buffer which it overwrites.
std::vector<std::vector<int>> find_needs(const std::vector<Job>& jobs, const Storage& storage,
                                         const std::vector<std::vector<int>>& users) {
  std::vector<std::vector<int>> needs(jobs.size()), writers(storage.blocks.size());
  for (int index = 0; index < std::ssize(jobs); ++index) {
    const auto earlier = std::views::take_while([index](int user) { return user < index; });
    for (const Place place : jobs[index].inputs) {
      if (place.block >= 0) needs[index].append_range(writers[place.block]);
    }
    for (const Place place : jobs[index].outputs) {
      if (place.block < 0) continue;
      if (storage.blocks[place.block].buffer)
        needs[index].append_range(users[place.block] | earlier);
      writers[place.block].push_back(index);
    }
  }
  return needs;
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

bool is_mostly_large(const std::vector<Job>& jobs, const Storage& storage) {
  // A launch takes as long as moving this many bytes.
  constexpr size_t kLaunch = size_t{6} << 20, kLarge = size_t{32} << 20;
  size_t large = 0, small = 0;
  for (const Job& job : jobs) {
    size_t bytes = 0;
    for (const Place place : all_places(job)) bytes += storage.blocks[place.block].bytes;
    if (job.stage == Stage::main) (bytes < kLarge ? small : large) += kLaunch + bytes;
  }
  return large > 4 * small;
}

/// A Call exchanges gradients with other GPUs, which is to go on beside the line.
void put_in_line(std::vector<Job>& jobs) {
  int previous = -1;
  for (int index = 0; index < std::ssize(jobs); ++index) {
    if (!std::holds_alternative<op::Call>(jobs[index].task.op)) {
      jobs[index].after.push_back(std::exchange(previous, index));
    }
  }
}

}  // namespace

void add_waits(std::vector<Job>& jobs, const Storage& storage, const MemoryMap& map) {
  const auto users = users_by_block(jobs, storage);
  for (auto&& [job, needs] : std::views::zip(jobs, find_needs(jobs, storage, users))) {
    job.after.append_range(needs);
    for (const Place place : all_places(job)) {
      for (const int block : map.predecessors[place.block]) job.after.append_range(users[block]);
    }
  }
  if (is_mostly_large(jobs, storage)) put_in_line(jobs);
  keep_waits_within_stages(jobs);
}

}  // namespace doppio
