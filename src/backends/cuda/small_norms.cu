// Batch norms of small 16-bit tensors, in one launch instead of three.

#include <map>

#include "backends/cuda/cluster_executor.cuh"
#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/portable.hpp"
#include "backends/portable/batch_norm.hpp"

namespace doppio::cuda {
namespace {

constexpr int kLanes = ClusterExecutor::kLanes;
using Matrix = portable::QuadMatrix<kLanes>;

/// The shapes whose threads all run at once, and neither idle nor take many turns.
std::vector<ClusterShape> shapes_for(const Matrix& matrix, int processors) {
  constexpr int kMostTurns = 16;
  std::vector<ClusterShape> shapes;
  for (const int across : {1, 2, 4, 8}) {
    for (const int threads : {128, 256, 512}) {
      for (const int blocks : {1, 2, 4, 8}) {
        const int64_t all_threads = blocks * threads * ceil_div(matrix.columns(), across);
        const int lines = blocks * threads / across;
        const bool idles =
            (lines >= 2 * matrix.rows() && lines > 128) || across >= 2 * matrix.columns();
        if (all_threads <= processors * ClusterShape::kMostThreads && !idles &&
            matrix.rows() <= kMostTurns * lines) {
          shapes.push_back({across, threads, blocks});
        }
      }
    }
  }
  return shapes;
}

// Guesses in microseconds, fitted on an H100, which serve only to rank the candidates.

double time_in_passes(const Tensor& x) { return 7.8 + 0.65e-6 * x.bytes(); }

double time_in_clusters(const Matrix& matrix, ClusterShape shape, int processors) {
  // Large clusters cannot fill every multiprocessor.
  const int usable = shape.blocks < 4 ? processors : processors * 10 / 11;
  const int64_t blocks = shape.blocks * ceil_div(matrix.columns(), shape.across);
  const double load = ceil_div(blocks, usable) * shape.threads / 512.0;
  const double turns = ceil_div(matrix.rows(), shape.blocks * shape.threads / shape.across);
  // The fewer columns a warp reads, the more cache lines it touches.
  return 2 + turns + load * (2.4 + 3.6 * turns / shape.across);
}

template <class Access, class Norm>
Candidate in_clusters(const Task& task, const Norm& norm, ClusterShape shape) {
  const auto run = [=](const Launch& launch) {
    portable::normalize<Access>(ClusterExecutor{launch.stream, shape}, norm, {task, launch});
  };
  return {text("cluster ", shape.blocks, "x", shape.threads, " by ", shape.across * kLanes),
          [=] { return Kernel{run, portable::norm_workspace(task)}; }};
}

template <class Norm>
Candidates candidates_for(const Task& task, const Norm& norm, const Tensor& x) {
  const Matrix matrix(x.shape, false);
  const int processors = attribute(cudaDevAttrMultiProcessorCount);
  std::multimap<double, Candidate> by_time;
  portable::with_packs<kLanes>(task, [&]<class Access>(std::type_identity<Access>) {
    for (const ClusterShape shape : shapes_for(matrix, processors)) {
      by_time.emplace(time_in_clusters(matrix, shape, processors),
                      in_clusters<Access>(task, norm, shape));
    }
  });
  if (by_time.empty() || x.shape.count() == 0) return {};
  while (by_time.size() > kShortlist) by_time.erase(std::prev(by_time.end()));
  by_time.emplace(time_in_passes(x), Candidate{"passes", [=] { return portable_kernel(task); }});
  Candidates candidates;
  for (const auto& [time, candidate] : by_time) candidates.push_back(candidate);
  return candidates;
}

}  // namespace

Candidates small_norm_candidates(const Task& task) {
  if (const auto* norm = std::get_if<op::BatchNorm>(&task.op)) {
    return candidates_for(task, *norm, *task.inputs[0]);
  }
  return candidates_for(task, std::get<op::BatchNormGradient>(task.op), *task.inputs[1]);
}

}  // namespace doppio::cuda
