// From sums in registers to y: pooling, bias, residual, activation or gate, and rounding.
#pragma once

#include "backends/cuda/conv/elements.cuh"
#include "backends/cuda/conv/offers.hpp"
#include "backends/cuda/conv/wgmma.cuh"

namespace doppio::cuda::conv {

/// Stands for a pixel of a tile that lies outside y.
inline constexpr int kNoPixel = -1;

struct Output {
  uint16_t* y;
  const float* bias;
  const uint16_t* residual;
  const uint16_t* gate;
  int channels;
  int pitch, beside_pitch;
  Rectifier activation;
  bool ragged;  ///< Pixels do not consist of whole, aligned vectors. There is no residual or gate
                ///< then.

  static Output of(const Convolution& problem, const Launch& launch) {
    return {launch.out<uint16_t>(),
            problem.has_bias ? launch.in<float>(2) : nullptr,
            problem.has_residual ? launch.in<uint16_t>(3) : nullptr,
            problem.has_gate ? launch.in<uint16_t>(4) : nullptr,
            problem.out_channels,
            problem.out_pitch,
            problem.beside_pitch,
            problem.activation,
            problem.out_channels % 8 != 0};
  }

  __device__ bool has(int pixel, int channel) const { return pixel >= 0 && channel < channels; }

  __device__ float bias_of(int channel) const {
    return bias != nullptr && channel < channels ? bias[channel] : 0;
  }

  /// `biases` are aligned to 16 bytes.
  template <int kCount>
  __device__ static void add_biases(float (&sums)[kCount], const float* biases) {
    DOPPIO_UNROLL
    for (int i = 0; i < kCount; i += 4) {
      const auto [x, y, z, w] = *reinterpret_cast<const float4*>(biases + i);
      sums[i] += x;
      sums[i + 1] += y;
      sums[i + 2] += z;
      sums[i + 3] += w;
    }
  }

  template <class T, int kCount>
  __device__ Elements<T, kCount> activate(float (&sums)[kCount], const float* biases) const {
    add_biases(sums, biases);
    DOPPIO_UNROLL
    for (float& sum : sums) sum = activation(sum);
    return Elements<T, kCount>::rounded(sums);
  }

  /// Whether an element of the gate lets the gradient pass unchanged.
  __device__ bool is_open(float element) const {
    return element > 0 && element < activation.ceiling;
  }

  /// A bit for each open element.
  template <class T, int kCount>
  __device__ uint32_t openings(const Elements<T, kCount>& gates) const {
    uint32_t bits = 0;
    DOPPIO_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (is_open(gates[i])) bits |= 1 << i;
    }
    return bits;
  }

  template <class T, int kCount>
  __device__ Elements<T, kCount> pass(float (&sums)[kCount], const float* biases,
                                      uint32_t openings) const {
    add_biases(sums, biases);
    DOPPIO_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if ((openings & 1 << i) == 0) sums[i] *= activation.slope;
    }
    return Elements<T, kCount>::rounded(sums);
  }

  /// From the residual or the gate, with zeros outside it.
  template <class Vector>
  __device__ Vector read_vector(const uint16_t* beside, int pixel, int channel) const {
    const uint16_t* source = beside + int64_t{pixel} * beside_pitch + channel;
    Vector values{};
    if (has(pixel, channel)) values = *reinterpret_cast<const Vector*>(source);
    return values;
  }

  __device__ uint16_t* at(int pixel, int channel) const {
    return y + int64_t{pixel} * pitch + channel;
  }

  /// Not for a ragged output.
  template <class Vector>
  __device__ void write_vector(const Vector& values, int pixel, int channel) const {
    if (has(pixel, channel)) *reinterpret_cast<Vector*>(at(pixel, channel)) = values;
  }

  /// Writes those of the channels that exist.
  template <class T, int kCount>
  __device__ void write(const Elements<T, kCount>& values, int pixel, int channel) const {
    if (!ragged) return write_vector(values, pixel, channel);
    const int count = pixel < 0 ? 0 : channels - channel;
    DOPPIO_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (i < count) at(pixel, channel)[i] = values.bits(i);
    }
  }

  /// Writes 32 channels, from `first` on, of the eight pixels that a warp's quads hold. Passing
  /// each pixel round the whole warp lets single elements coalesce.
  template <class T>
  __device__ void write_together(const Elements<T, 8>& values, int pixel, int first) const {
    const int lane = threadIdx.x % 32;
#pragma unroll 4
    for (int quad = 0; quad < 8; ++quad) {
      const int source = quad * 4 + lane / 8;
      uint32_t pair = 0;
      DOPPIO_UNROLL
      for (int i = 0; i < 4; ++i) {
        const uint32_t offered = __shfl_sync(~0U, values.pairs[i], source);
        if (lane % 8 / 2 == i) pair = offered;
      }
      const int target = __shfl_sync(~0U, pixel, source);
      if (has(target, first + lane)) *at(target, first + lane) = pair >> lane % 2 * 16;
    }
  }
};

/// One warp copies the bias of `channel(i)` to `biases[i]`.
template <int kColumns, class Channel>
__device__ void stage_biases(const Output& output, float* biases, Channel channel) {
  const int lane = threadIdx.x % 32;
  float values[kColumns / 32];
  DOPPIO_UNROLL
  for (int i = 0; i < kColumns / 32; ++i) values[i] = output.bias_of(channel(i * 32 + lane));
  DOPPIO_UNROLL
  for (int i = 0; i < kColumns / 32; ++i) biases[i * 32 + lane] = values[i];
}

/// The channels of y that a block computes.
struct ChannelTile {
  int first;
  const float* biases;  ///< In shared memory.
};

/// Keeps the compiler from hoisting all that depends on `value` out of the loop over tiles, where
/// it would crowd the sums out of the registers.
__device__ inline int recomputed(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// A wider tile leaves no registers for a residual or a gate.
inline constexpr int kMaxResidualColumns = 128;

/// Where the thread's two rows of an Accumulator go. Making this before the multiplication hides
/// the latency of the residual. Of the gate only bits are kept.
template <class T, int kColumns, bool kMayAdd = kColumns <= kMaxResidualColumns>
class Destination {
 public:
  __device__ void aim(const Output& output, int first_channel, int first_pixel, int second_pixel) {
    pixels_[0] = first_pixel;
    pixels_[1] = second_pixel;
    if (!kMayAdd || (output.residual == nullptr && output.gate == nullptr)) return;
    first_channel = recomputed(first_channel);
    const auto fetch = [&](const uint16_t* from, Vector(&to)[kVectors]) {
      DOPPIO_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        to[i] =
            output.read_vector<Vector>(from, pixels_[i % 2], first_channel + own_channel(i / 2));
      }
    };
    if (output.gate != nullptr) {
      fetch(output.gate, residuals_);
      DOPPIO_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        if (i % 4 == 0) openings_[i / 4] = 0;
        openings_[i / 4] |= output.openings(residuals_[i]) << i % 4 * 8;
      }
    }
    if (output.residual != nullptr) fetch(output.residual, residuals_);
  }

  __device__ int pixel(int row) const { return pixels_[row]; }

  __device__ void store(const Output& output, ChannelTile tile,
                        const Accumulator<T, kColumns>& sums) const {
    tile.first = recomputed(tile.first);
    if (output.ragged) return finish<false, false, true>(output, tile, sums);
    if (kMayAdd && output.gate != nullptr) {
      if (output.residual != nullptr) return finish<true, true>(output, tile, sums);
      return finish<false, true>(output, tile, sums);
    }
    if (kMayAdd && output.residual != nullptr) return finish<true, false>(output, tile, sums);
    finish<false, false>(output, tile, sums);
  }

 private:
  using Vector = Elements<T, 8>;
  static constexpr int kVectors = kColumns / 16;

  template <bool kResidual, bool kGate, bool kRagged = false>
  __device__ void finish(const Output& output, ChannelTile tile,
                         const Accumulator<T, kColumns>& sums) const {
    DOPPIO_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const int row = i % 2;
      const int octet = i / 2;
      float values[8];
      DOPPIO_UNROLL
      for (int c = 0; c < 8; ++c) {
        values[c] = sums(row, octet, c);
        if constexpr (kResidual) values[c] += residuals_[i][c];
      }
      const float* biases = tile.biases + own_channel(octet);
      const Vector result = kGate ? output.pass<T>(values, biases, openings_[i / 4] >> i % 4 * 8)
                                  : output.activate<T>(values, biases);
      if constexpr (kRagged) {
        output.write_together(result, pixels_[row], tile.first + octet * 32);
      } else {
        output.write_vector(result, pixels_[row], tile.first + own_channel(octet));
      }
    }
  }

  int pixels_[2];
  Vector residuals_[kVectors];
  uint32_t openings_[(kVectors + 3) / 4];
};

/// Writes the maximum of a 2x2 window to `pixel`. The thread holds one column of the window, in
/// row `upper_row` of `upper` and row `lower_row` of `lower`, and the lane four away the other.
/// The two trade half their channels, so each finishes four.
template <class T, int kColumns>
__device__ void store_pooled(const Output& output, ChannelTile tile,
                             const Accumulator<T, kColumns>& upper, int upper_row,
                             const Accumulator<T, kColumns>& lower, int lower_row, int pixel) {
  tile.first = recomputed(tile.first);
  const bool right = threadIdx.x % 8 >= 4;
  DOPPIO_UNROLL
  for (int octet = 0; octet < kColumns / 32; ++octet) {
    const auto column = [&](int c) {
      return fmaxf(upper(upper_row, octet, c), lower(lower_row, octet, c));
    };
    float values[4];
    DOPPIO_UNROLL
    for (int c = 0; c < 4; ++c) {
      const float low = column(c);
      const float high = column(c + 4);
      values[c] = fmaxf(right ? high : low, __shfl_xor_sync(~0U, right ? low : high, 4));
    }
    const int channel = own_channel(octet) + (right ? 4 : 0);
    output.write(output.activate<T>(values, tile.biases + channel), pixel, tile.first + channel);
  }
}

}  // namespace doppio::cuda::conv
