#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/conv_problem.hpp"
#include "graph/matrix_problem.hpp"
#include "graph/ops.hpp"

namespace doppio {

/// An op whose types and layouts are settled: what a backend is asked to compute.
struct Task {
  Op op;
  std::vector<std::optional<Tensor>> inputs;
  std::vector<std::optional<Tensor>> outputs;  ///< Absent where nothing uses the result.
  bool allow_tf32 = false;
  bool allow_bf16 = false;   ///< See ConvProblem.
  bool fixed_order = false;  ///< Rules out kernels whose sums may differ from run to run.
  bool alone = false;        ///< It gets one of the CPU's threads, while the others do the like.

  bool has_input(size_t index) const;

  /// For a Convolution, a DataGradient or a FilterGradient.
  ConvProblem conv_problem() const;
  /// For a MatMul.
  MatrixProblem matrix_problem() const;

  /// The op and what is fused into it, such as "convolution+bias+relu+pool".
  std::string name() const;
  /// All that bears on the speed of its kernels.
  std::string signature() const;
  /// Its multiplications and additions, if it is a convolution or a matrix product; else 0.
  double operations() const;
};

}  // namespace doppio
