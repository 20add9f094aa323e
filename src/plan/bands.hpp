#pragma once

#include "plan/schedule.hpp"

// Even one image may not fit a core's cache once a layer has widened it, and light layers hardly
// pay for bringing the threads together. So where a convolution or a pooling feeds only the next, a
// thread takes a band of lines through both, a few lines at a time, and the tensor between them
// never exists as a whole.
namespace doppio {

/// Makes one job of each chain that gains by this, whose links become its parts. The jobs must have
/// their kernels, and be sorted by stage.
std::vector<Job> join_bands(std::vector<Job> jobs, Storage& storage);

}  // namespace doppio
