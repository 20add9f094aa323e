// Runs convolution kernels on random data, and compares them with a plain loop.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "graph/conv_problem.hpp"
#include "graph/kernel.hpp"

namespace doppio::cuda {

using DeviceMemory = std::shared_ptr<void>;

/// An f16 convolution with a square window, a bias and a leaky ReLU, padded to keep the size.
ConvProblem square_conv(int batch, int rows, int cols, int inputs, int outputs, int size,
                        int stride = 1);

/// Sets the padding on both sides and the dilation, and the output's extent to match.
void set_padding(Sweep& sweep, int pad, int dilation = 1);

/// A kernel with its operands.
struct BoundKernel {
  Kernel kernel;
  std::vector<DeviceMemory> inputs;
  DeviceMemory output, workspace, second_output;

  void operator()(cudaStream_t stream) const;
};

class ConvTrial {
 public:
  enum class Pass { forward, data_gradient };

  /// Reads `source` if there is one, else random data.
  explicit ConvTrial(const ConvProblem& problem, Pass pass = Pass::forward,
                     DeviceMemory source = nullptr);

  /// Builds the candidate and packs the filter for it.
  BoundKernel bind(const Candidate& candidate) const;

  /// Runs the kernel and counts the elements that it left out, wrote between the pixels, or got
  /// wrong by more than rounding. Of a large result, only a sample is computed for comparison.
  int count_errors(const BoundKernel& kernel) const;

  /// Fills the result with NaN.
  void poison_result() const;

  /// The plain loop's view of the result.
  struct Layout {
    int rows, cols, channels, pitch;
    int64_t count;
    int64_t sample_step;
  };

 private:
  ConvProblem problem_;
  Layout layout_;
  std::vector<DeviceMemory> inputs_;
  DeviceMemory result_, expected_, errors_;
};

/// Runs the candidate on random data, and counts the weights whose gradient it got wrong.
int count_filter_gradient_errors(const ConvProblem& problem, const Candidate& candidate);

}  // namespace doppio::cuda
