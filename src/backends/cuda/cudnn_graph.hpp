#pragma once

#include <cudnn.h>

#include <memory>
#include <vector>

#include "graph/conv_problem.hpp"
#include "graph/kernel.hpp"

namespace doppio::cuda {

/// A cuDNN handle that is made on first use, since loading cuDNN takes longer than a small job.
class CudnnHandle {
 public:
  cudnnHandle_t get();

 private:
  std::shared_ptr<cudnnContext> handle_;
};

/// One of cuDNN's ways to compute a bare convolution or one of its gradients.
struct CudnnEngine {
  size_t workspace = 0;
  /// Takes x, the filter and y, whichever of them is the result. All are dense and channels-last.
  std::function<void(void* x, void* filter, void* y, void* workspace, void* stream)> run;
};

/// The engines for one problem, in the order of cuDNN's heuristics, built as they are asked for.
class CudnnEngines {
 public:
  CudnnEngines(CudnnHandle& handle, const ConvProblem& problem, ConvPass pass, bool fixed_order)
      : handle_(handle), problem_(problem), pass_(pass), fixed_order_(fixed_order) {}

  std::optional<CudnnEngine> at(size_t rank);

 private:
  struct Search;

  CudnnHandle& handle_;
  ConvProblem problem_;
  ConvPass pass_;
  bool fixed_order_;
  std::shared_ptr<Search> search_;
  std::vector<CudnnEngine> built_;
};

}  // namespace doppio::cuda
