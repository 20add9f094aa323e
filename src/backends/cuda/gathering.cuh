// One launch for the steps of many small jobs. Their bodies travel in the kernel's parameter.
#pragma once

#include <cstring>
#include <vector>

#include "backends/cuda/executor.cuh"
#include "graph/gathering.hpp"

namespace doppio::cuda {

template <class Body>
struct JobTable {
  /// A lambda has no default constructor, so the table holds its bytes.
  struct Job {
    alignas(Body) std::byte body[sizeof(Body)];
    int64_t steps;
  };
  static constexpr int kCapacity = 8192 / sizeof(Job);

  int size;
  unsigned first_blocks[kCapacity + 1];
  Job jobs[kCapacity];
};

template <class Body>
__global__ void __launch_bounds__(kBlockThreads)
    gathered_kernel(const __grid_constant__ JobTable<Body> table) {
  int index = 0;
  for (int end = table.size; end - index > 1;) {
    const int middle = (index + end) / 2;
    (table.first_blocks[middle] <= blockIdx.x ? index : end) = middle;
  }
  const auto& job = table.jobs[index];
  const int64_t step =
      int64_t{blockIdx.x - table.first_blocks[index]} * kBlockThreads + threadIdx.x;
  take_turn();
  if (step < job.steps) reinterpret_cast<const Body&>(job.body)(step);
}

template <class Body>
class GatheredJobs final : public Gathering::Batch {
 public:
  void add(int64_t steps, const Body& body) {
    if (tables_.empty() || tables_.back().size == Table::kCapacity) tables_.emplace_back();
    Table& table = tables_.back();
    const int index = table.size++;
    std::memcpy(table.jobs[index].body, &body, sizeof body);
    table.jobs[index].steps = steps;
    table.first_blocks[index + 1] = table.first_blocks[index] + ceil_div(steps, kBlockThreads);
  }

  void launch(void* stream) const override {
    for (const Table& table : tables_) {
      Launcher(gathered_kernel<Body>, table.first_blocks[table.size], kBlockThreads)(
          {.stream = stream}, table);
    }
  }

 private:
  using Table = JobTable<Body>;

  std::vector<Table> tables_;
};

/// For kernels that consist of `for_each`s which are independent of each other.
struct GatheringExecutor {
  static constexpr int kLanes = Executor::kLanes;

  Gathering& gathering;

  template <class Body>
  void for_each(int64_t count, const Body& body) const {
    if (count > 0) gathering.batch<GatheredJobs<Body>>().add(count, body);
  }
};

}  // namespace doppio::cuda
