#pragma once

#include "plan/schedule.hpp"

// A batch pushes each layer's result out of a CPU's caches before the next layer reads it, and
// threads that share a layer fetch each other's results. So where consecutive jobs treat each item
// by itself, a thread takes a slice of a few items through all of them, in memory of its own.
namespace doppio {

/// Marks those jobs, and cuts their tasks down to one slice of the batch.
void cut_batches(std::vector<Job>& jobs);

/// Makes one job of each run of marked jobs, which become its parts. They must be sorted by stage.
std::vector<Job> join_slices(std::vector<Job> jobs, Storage& storage);

}  // namespace doppio
