#pragma once

#include <algorithm>
#include <bit>

#include "backends/cuda/launch.cuh"

namespace doppio::cuda {

constexpr int kBlockThreads = 256;

/// Starts this kernel's work once its inputs are ready, and lets the next kernel line up behind it.
__device__ inline void take_turn() {
  wait_for_earlier_kernels();
  release_next_kernel();
}

template <class Body>
__global__ void __launch_bounds__(kBlockThreads)
    for_each_kernel(int64_t count, const __grid_constant__ Body body) {
  take_turn();
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) body(i);
}

/// A block of threads.
struct BlockTeam {
  static constexpr int kSize = 512;

  template <class Body>
  __device__ void for_each(int count, const Body& body) const {
    for (int i = static_cast<int>(threadIdx.x); i < count; i += kSize) body(i);
    __syncthreads();
  }
  __device__ static int increment(int& counter) { return atomicAdd(&counter, 1); }
};

template <class Body>
__global__ void __launch_bounds__(BlockTeam::kSize) team_kernel(const __grid_constant__ Body body) {
  take_turn();
  body(BlockTeam{}, blockIdx.x);
}

/// A Term may have a `column` of its own, to load once what all rows share.
template <class Term>
__device__ auto column_of(const Term& term, int64_t column) {
  if constexpr (requires { term.column(column); }) {
    return term.column(column);
  } else {
    return [&term, column](int64_t row) { return term(row, column); };
  }
}

/// Room for a Sum in shared memory. An odd number of 16 bytes keeps neighbours in separate banks.
template <class Sum>
struct SharedSum {
  alignas(sizeof(Sum) < 16 ? alignof(Sum)
                           : 16) std::byte bytes[sizeof(Sum) + (sizeof(Sum) % 32 == 0 ? 16 : 0)];

  __device__ Sum& operator*() { return reinterpret_cast<Sum&>(bytes); }
};

/// A block's threads form `down` lines of `across`. Gives the first line the sums of all.
template <class Sum>
__device__ void merge_lines(Sum& sum, SharedSum<Sum>* shared, int across, int down) {
  const int thread = static_cast<int>(threadIdx.x), line = thread / across;
  for (int half = (1 << (32 - __clz(down - 1))) / 2; half > 0; half /= 2) {
    if (line >= half && line < 2 * half) *shared[thread] = sum;
    __syncthreads();
    if (line < half && line + half < down) sum.merge(*shared[thread + half * across]);
  }
}

/// A block covers `across` columns and every gridDim.y-th band of rows. If the rows are shared
/// among several blocks, each leaves a row of `partials`.
template <class Sum, class Term, class Finish>
__global__ void __launch_bounds__(kBlockThreads)
    reduce_kernel(int64_t rows, int64_t columns, int across, Sum* partials,
                  const __grid_constant__ Term term, const __grid_constant__ Finish finish) {
  __shared__ alignas(16) SharedSum<Sum> shared[kBlockThreads];
  const int thread = static_cast<int>(threadIdx.x), down = kBlockThreads / across;
  const int line = thread / across;
  const int64_t column = int64_t{blockIdx.x} * across + thread % across;
  const bool works = line < down && column < columns;
  take_turn();

  // Backwards, since the end of what the kernel before has written is still in the cache, and the
  // start will then be there for the kernel after.
  Sum sum{};
  const int64_t last = works ? rows - 1 - (int64_t{blockIdx.y} * down + line) : -1;
  const auto terms = column_of(term, works ? column : 0);
  for (int64_t row = last; row >= 0; row -= gridDim.y * down) sum.merge(terms(row));
  merge_lines(sum, shared, across, down);
  if (line > 0 || !works) return;
  if (gridDim.y == 1) return finish(column, sum);
  partials[blockIdx.y * columns + column] = sum;
}

template <class Sum>
struct PartialSums {
  const Sum* partials;
  int64_t columns;
  __device__ Sum operator()(int64_t row, int64_t column) const {
    return partials[row * columns + column];
  }
};

/// See backends/portable/operands.hpp.
struct Executor {
  static constexpr int kLanes = 8;
  static constexpr bool kTeamsAreSlow = true;
  static constexpr size_t kScratchBytes = size_t{1} << 20;
  using Team = BlockTeam;

  void* stream;
  void* scratch;

  template <class Body>
  void for_each(int64_t count, const Body& body) const {
    if (count == 0) return;
    // Small blocks spread a small job over more multiprocessors.
    const int threads = count < 64 * kBlockThreads ? 64 : kBlockThreads;
    Launcher(for_each_kernel<Body>, dim3(ceil_div(count, threads)), threads)(launch(), count, body);
  }

  template <class Body>
  void for_each_team(int64_t count, const Body& body) const {
    Launcher(team_kernel<Body>, dim3(count), Team::kSize)(launch(), body);
  }

  template <class Sum, class Term, class Finish>
  void reduce(int64_t rows, int64_t columns, bool columns_adjacent, const Term& term,
              const Finish& finish) const {
    if (columns == 0) return;
    // Where there is work for every thread of the GPU, one takes several rows.
    const int64_t turns = columns_adjacent ? std::clamp<int64_t>(rows * columns >> 17, 1, 16) : 1;
    const int across = columns_per_block(
        ceil_div(rows, turns), columns_adjacent ? ceil_div(columns, ceil_div(columns, 16)) : 1);
    const int64_t wanted =
        resident_blocks(reduce_kernel<Sum, Term, Finish>) / ceil_div(columns, across);
    const int64_t worthwhile = rows / (2 * kBlockThreads / across);
    const auto fitting = static_cast<int64_t>(kScratchBytes / sizeof(Sum)) / columns;
    const int64_t bands = std::max<int64_t>(1, std::min({wanted, worthwhile, fitting}));
    reduce_in_bands<Sum>(rows, columns, across, bands, term, finish);
    if (bands == 1) return;
    reduce_in_bands<Sum>(bands, columns, columns_per_block(bands, 1), 1,
                         PartialSums<Sum>{static_cast<Sum*>(scratch), columns}, finish);
  }

 private:
  Launch launch() const { return {.stream = stream}; }

  template <class Kernel>
  static int resident_blocks(Kernel kernel) {
    int blocks = 0;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, kBlockThreads, 0),
          "size a kernel");
    return blocks * attribute(cudaDevAttrMultiProcessorCount);
  }

  /// At least `least`, and more if there are too few rows to occupy a block.
  static int columns_per_block(int64_t rows, int64_t least) {
    const uint64_t filling = kBlockThreads / std::bit_ceil<uint64_t>(rows);
    return static_cast<int>(std::max<uint64_t>(least, filling));
  }

  template <class Sum, class Term, class Finish>
  void reduce_in_bands(int64_t rows, int64_t columns, int across, int64_t bands, const Term& term,
                       const Finish& finish) const {
    Launcher(reduce_kernel<Sum, Term, Finish>, dim3(ceil_div(columns, across), bands),
             kBlockThreads)(launch(), rows, columns, across, static_cast<Sum*>(scratch), term,
                            finish);
  }
};

}  // namespace doppio::cuda
