#pragma once

#include "plan/schedule.hpp"

// A GPU runs jobs side by side unless they wait for each other. The CPU takes them in their order.
namespace doppio {

/// Lets each job wait for those whose results it reads or whose memory it takes. If most of the
/// time goes into jobs that fill a GPU alone, each also waits for the one before it: a large CUDA
/// graph that branches at all, even for its smallest jobs, takes a tenth longer than a line.
void add_waits(std::vector<Job>& jobs, const Storage& storage, const MemoryMap& map);

}  // namespace doppio
