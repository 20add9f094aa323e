// The filter as wgmma's right operand, laid out in global memory just as shared memory wants it.
//
// It is cut into tiles of columns, and a tile into slabs of 64 terms of the sum. In a slab each
// column has 128 bytes, whose 16-byte pieces are swizzled.
#pragma once

#include "backends/cuda/conv/elements.cuh"
#include "backends/cuda/conv/offers.hpp"
#include "backends/cuda/conv/packing.cuh"
#include "backends/cuda/conv/wgmma.cuh"

namespace doppio::cuda::conv {

inline constexpr int kSlabTerms = 64;
inline constexpr int kSlabRowBytes = 128;
/// One multiplication sums 16 terms.
inline constexpr int kSlabSteps = 4;
inline constexpr int kStepBytes = 32;

__device__ inline Matrix slab_at(Shared address) {
  return Matrix::at(address, kSlabRowBytes, 8 * kSlabRowBytes);
}

/// False where tiles of the next smaller width would be just as few.
inline bool suits_channels(int columns, const Convolution& conv) {
  const int narrower = columns == 256 ? 192 : columns - 32;
  return columns == 32 ||
         ceil_div(conv.out_channels, columns) < ceil_div(conv.out_channels, narrower);
}

struct FilterShape {
  int tiles, columns, slabs;

  DOPPIO_INLINE int tile_bytes() const { return slabs * columns * kSlabRowBytes; }
};

/// Orders the terms by plane of `width` input channels, then by tap, then by channel.
struct TapOrder {
  FilterView filter;
  int outputs, inputs, taps, width;

  TapOrder(const Convolution& conv, int plane_width)
      : filter(conv.filter),
        outputs(conv.out_channels),
        inputs(conv.in_channels),
        taps(conv.window.taps()),
        width(plane_width) {}

  int planes() const { return ceil_div(inputs, width); }
  FilterShape shape(int columns) const {
    return {ceil_div(outputs, columns), columns, ceil_div(planes() * taps * width, kSlabTerms)};
  }
  __device__ int index(int output, int first_term, int offset) const {
    const int run = first_term / width;
    const int input = run / taps * width + first_term % width + offset;
    return output < outputs && input < inputs ? filter.index(output, input, run % taps) : -1;
  }
};

/// Each step writes one piece. `Order::index(output, first_term, offset)` finds the weight for term
/// `first_term + offset`, where the former is a multiple of 8, or gives -1 for a zero.
template <class T, class Order>
struct SlabPacker {
  using Packed = Elements<T, 8>;

  FilterShape shape;
  Order order;

  __device__ void operator()(unsigned step, const float* weights, Packed* packed) const {
    const int piece = step % 8;
    const int slab = step / 8 % shape.slabs;
    const int column = step / 8 / shape.slabs % shape.columns;
    const int tile = step / 8 / shape.slabs / shape.columns;
    const int output = tile * shape.columns + channel_of_column(column);
    float values[8];
    DOPPIO_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int index = order.index(output, slab * kSlabTerms + piece * 8, i);
      values[i] = index < 0 ? 0 : weights[index];
    }
    const int64_t row = (int64_t{tile} * shape.slabs + slab) * shape.columns + column;
    packed[row * 8 + (piece ^ column % 8)] = Packed::rounded(values);
  }
};

template <class T, class Order>
Kernel::Packing filter_packing(const FilterShape& shape, const Order& order) {
  return packing_by(SlabPacker<T, Order>{shape, order}, shape.tiles * (shape.tile_bytes() / 16));
}

}  // namespace doppio::cuda::conv
