#pragma once

#include <cublasLt.h>

#include <memory>

#include "graph/kernel.hpp"
#include "graph/matrix_problem.hpp"

namespace doppio::cuda {

/// Matrix products by cuBLASLt, which is started on first use.
class Cublas {
 public:
  /// For so many `copies` of the problem, whose matrices lie one after the other.
  Candidates candidates(const MatrixProblem& problem, int copies = 1);

 private:
  std::optional<Kernel> build(const MatrixProblem& problem, int copies, int rank);

  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace doppio::cuda
