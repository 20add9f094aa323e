#pragma once

#include <vector>

#include "graph/conv_problem.hpp"
#include "graph/kernel.hpp"

namespace doppio::cuda::conv {

/// Where a convolution's weights lie in the fp32 filter. A data gradient reads them transposed and
/// mirrored.
struct FilterView {
  int first = 0;
  int output_stride = 0;
  int input_stride = 0;
  int tap_stride = 1;

  DOPPIO_INLINE int index(int output, int input, int tap) const {
    return first + output * output_stride + input * input_stride + tap * tap_stride;
  }
};

/// A planar 16-bit convolution whose pixels and weights can be counted in an int.
struct Convolution : ConvProblem {
  FilterView filter;
  int processors = 1;  ///< The GPU's multiprocessors.
  /// That of the residual and the gate, which also hold any other groups' channels.
  int beside_pitch = out_channels;

  /// Whether the epilogue reads a residual or a gate.
  bool reads_beside() const { return has_residual || has_gate; }
  /// Before pooling, over the whole batch.
  int out_pixels() const { return batch * window.rows.out * window.cols.out; }
};

/// A candidate with a guess at its time, which serves only to rank it.
struct Offer {
  Candidate candidate;
  double cycles = 0;
};
using Offers = std::vector<Offer>;

// Each family of kernels adds its variants that apply. These need Hopper:
void offer_gemm(const Convolution& conv, Offers& offers);
void offer_halo(const Convolution& conv, Offers& offers);
void offer_stem(const Convolution& conv, Offers& offers);
void offer_gemm_filter_gradient(const Convolution& conv, Offers& offers);
void offer_thin_filter_gradient(const Convolution& conv, Offers& offers);
// These run on any GPU:
void offer_depthwise(const Convolution& conv, Offers& offers);
void offer_depthwise_data_gradient(const Convolution& conv, Offers& offers);
void offer_depthwise_filter_gradient(const Convolution& conv, Offers& offers);

}  // namespace doppio::cuda::conv
