#pragma once

#include "plan/schedule.hpp"

namespace doppio {

/// Joins small jobs of one kin, whose launches would take longer than their work. Those that need
/// no earlier job, such as packing filters, go to the start of the main stage. Those that no later
/// job needs, such as updating weights and statistics, go to its end.
std::vector<Job> gather_small_jobs(std::vector<Job> jobs, const Storage& storage);

}  // namespace doppio
