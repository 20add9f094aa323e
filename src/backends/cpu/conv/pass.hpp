#pragma once

#include <vector>

#include "backends/cpu/conv/offsets.hpp"
#include "backends/cpu/conv/routines.hpp"
#include "graph/conv_problem.hpp"
#include "graph/kernel.hpp"

namespace doppio::cpu {

/// Elements from one index to the next along the axes of a channels-last tensor.
struct Strides {
  int64_t image, depth, row, col;

  static Strides dense(int depth, int rows, int cols, int64_t pitch) {
    return {pitch * cols * rows * depth, pitch * cols * rows, pitch * cols, pitch};
  }
};

/// A forward convolution whose filter and output are strided views. A data gradient is a few of
/// these, so each algorithm is written only for the forward direction. A window's padding may be
/// negative here, and its size zero.
struct Pass : ConvProblem {
  struct FilterView {
    int64_t start, group, output, input, depth, row, col;
  };

  FilterView filter;
  int64_t out_start = 0;
  Strides out;  ///< After pooling.

  /// Whether each line of the output is one row of windows.
  bool has_plain_lines() const { return window.is_planar() && !pooled; }
  Strides in() const;
  /// The residual's strides: those of a dense output before pooling.
  Strides unpooled() const;
  /// The weights of one output channel, by input channel and then by tap.
  Offsets filter_elements() const;
  Epilogue epilogue(const Launch& launch) const;
};

Pass forward_pass(const ConvProblem& problem);

/// The input pixels with one remainder by the stride all meet the same taps, so each such phase is
/// a convolution of dy with stride 1, and no zeros are multiplied.
std::vector<Pass> data_gradient_passes(const ConvProblem& problem);

/// One kernel that runs all of `kernels`. Each of them packs input 1.
Kernel in_sequence(std::vector<Kernel> kernels);

}  // namespace doppio::cpu
