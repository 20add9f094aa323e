#pragma once

#include "math/rectifier.hpp"
#include "math/window.hpp"

namespace doppio {

enum class ConvPass : uint8_t { forward, data_gradient, filter_gradient };

/// A convolution as a backend sees it: y = pool(activation(x * filter + bias + residual)).
///
/// x, residual and y are channels-last and of `type`. The filter is fp32 in Caffe's order,
/// [out_channels][in_channels / groups][taps], and the bias is fp32.
///
///   Kernel            Inputs                            Outputs
///   forward           x, filter, bias, residual, gate   y
///   data gradient     dy, filter, -, residual, gate     dx, the filter's gradient
///   filter gradient   x, dy                             the filter's gradient, the bias's
///
/// The gradients describe the forward convolution too, but without pooling. Outputs are
/// overwritten.
struct ConvProblem {
  Type type = Type::f32;
  int batch = 1;
  int groups = 1;
  int in_channels = 1;
  int out_channels = 1;
  Window window;

  /// Elements from one pixel to the next. They exceed the channel count, and are then multiples
  /// of 8, where a tensor is part of a concatenation. The residual and the gate are dense.
  int in_pitch = 1;
  int out_pitch = 1;

  bool has_bias = false;  ///< For a filter gradient: the bias's gradient is wanted.
  bool has_residual = false;
  Rectifier activation;
  /// The result is a gradient. In place of the activation, it is multiplied by the activation's
  /// slope at the gate, a tensor of its own shape. That activation is not both leaky and capped.
  bool has_gate = false;
  /// For a data gradient: the gate is x, and the filter's gradient is wanted too.
  bool has_filter_gradient = false;
  /// 2x2 max pooling with stride 2. Set only for a planar window with even rows.out and cols.out.
  bool pooled = false;

  /// The filter was packed before the pass began, so reading it need not wait for other kernels.
  bool constant_filter = false;
  /// fp32 operands may be rounded to TF32.
  bool allow_tf32 = false;
  /// Or to bf16. Set only for a forward convolution on the CPU, whose tensors are always fp32.
  bool allow_bf16 = false;

  DOPPIO_INLINE int group_inputs() const { return in_channels / groups; }
  DOPPIO_INLINE int group_outputs() const { return out_channels / groups; }
  DOPPIO_INLINE int64_t filter_count() const {
    return int64_t{out_channels} * group_inputs() * window.taps();
  }
};

}  // namespace doppio
