// A reduction and the pass that needs its result, in one launch. A cluster of blocks owns a few
// columns, so it waits for no other. That pays while a tensor is small.
#pragma once

#include <cooperative_groups.h>

#include "backends/cuda/executor.cuh"

namespace doppio::cuda {

struct ClusterShape {
  static constexpr int kMostAcross = 8, kMostThreads = 512, kMostBlocks = 8;

  int across;  ///< Its columns.
  int threads, blocks;
};

template <class Sum, class Term, class Finish, class Body>
__global__ void __launch_bounds__(ClusterShape::kMostThreads)
    reduce_then_kernel(int rows, int columns, int across, int later_rows,
                       const __grid_constant__ Term term, const __grid_constant__ Finish finish,
                       const __grid_constant__ Body body) {
#if __CUDA_ARCH__ >= 900
  __shared__ SharedSum<Sum> lines[ClusterShape::kMostThreads];
  __shared__ SharedSum<Sum> blocks[ClusterShape::kMostBlocks][ClusterShape::kMostAcross];
  const auto cluster = cooperative_groups::this_cluster();
  const int thread = static_cast<int>(threadIdx.x), down = static_cast<int>(blockDim.x) / across;
  const int column = blockIdx.y * across + thread % across;
  const int first = column < columns ? blockIdx.x * down + thread / across : INT_MAX;
  cluster.sync();  // A block's shared memory exists once it has started.
  take_turn();

  Sum sum{};
  for (int row = first; row < rows; row += gridDim.x * down) sum.merge(term(row, column));
  merge_lines(sum, lines, across, down);
  if (thread < across) **cluster.map_shared_rank(&blocks[blockIdx.x][thread], 0) = sum;
  cluster.sync();
  if (first == 0) {
    for (int block = 1; block < gridDim.x; ++block) sum.merge(*blocks[block][thread]);
    finish(column, sum);
  }
  cluster.sync();
  for (int row = first; row < later_rows; row += gridDim.x * down) body(row * columns + column);
#endif
}

/// See `reduce_then` in backends/portable/operands.hpp. It needs Hopper.
struct ClusterExecutor {
  static constexpr int kLanes = Executor::kLanes;
  static constexpr bool kOwnsColumns = true;

  void* stream;
  ClusterShape shape;

  template <class Sum, class Term, class Finish, class Body>
  void reduce_then(int rows, int columns, const Term& term, const Finish& finish, int later_rows,
                   const Body& body) const {
    Launcher(reduce_then_kernel<Sum, Term, Finish, Body>,
             dim3(shape.blocks, ceil_div(columns, shape.across)), shape.threads, 0, shape.blocks)(
        {.stream = stream}, rows, columns, shape.across, later_rows, term, finish, body);
  }
};

}  // namespace doppio::cuda
