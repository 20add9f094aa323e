#include "backends/cuda/capture.hpp"

#include <algorithm>

#include "backends/cuda/check.hpp"

namespace doppio::cuda {
namespace {

using Nodes = std::vector<cudaGraphNode_t>;

/// Runs the step with `waits` as the stream's dependencies, and returns the nodes that it ends in.
Nodes capture_step(const Step& step, Nodes waits, cudaStream_t stream) {
  std::ranges::sort(waits);
  waits.erase(std::unique(waits.begin(), waits.end()), waits.end());
  check(cudaStreamUpdateCaptureDependencies(stream, waits.data(), nullptr, waits.size(),
                                            cudaStreamSetCaptureDependencies),
        "order a graph");
  step(stream);

  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* ends = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &ends, &edges, &count),
        "inspect a graph");
  return {ends, ends + count};
}

}  // namespace

std::shared_ptr<CUgraphExec_st> capture(std::span<const Step> steps, cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "begin a graph");
  try {
    std::vector<Nodes> ends;
    for (const Step& step : steps) {
      Nodes waits;
      for (const int i : step.after) waits.insert(waits.end(), ends[i].begin(), ends[i].end());
      ends.push_back(capture_step(step, std::move(waits), stream));
    }
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "record a graph");
  const std::shared_ptr<CUgraph_st> owner(graph, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph), "instantiate a graph");
  return {executable, cudaGraphExecDestroy};
}

}  // namespace doppio::cuda
