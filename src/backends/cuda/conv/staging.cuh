// Copies to shared memory by a block's own threads, for tensors that the copy engine cannot take.
#pragma once

#include <numeric>

#include "backends/cuda/conv/divider.cuh"
#include "backends/cuda/conv/hopper.cuh"
#include "backends/cuda/conv/tensor_map.hpp"
#include "math/portable.hpp"

namespace doppio::cuda::conv {

/// How rectangles of one tensor's pixels are copied, with zeros for what lies outside it.
struct Staging {
  Pixels whole;
  int width;  ///< Of a piece, in elements: as many as their alignment allows.
  int shared_pitch;
  int span;  ///< The rectangle's width.
  int pieces;
  int bytes;
  Divider by_pieces, by_span;

  /// Takes `taken` channels of `lines` x `span` pixels.
  Staging(const Pixels& whole, int taken, int lines, int span)
      : whole(whole),
        width(std::gcd(std::gcd(whole.channels, whole.pitch), 8)),
        // An odd number of 16-byte pieces spreads neighbouring pixels over all the banks.
        shared_pitch(taken % 8 == 0 ? taken | 8 : taken),
        span(span),
        pieces(lines * span * taken / width),
        bytes(round_up(2 * lines * span * shared_pitch, 16)),
        by_pieces(taken / width),
        by_span(span) {}

  __device__ void copy(const uint16_t* data, Corner origin, Shared target) const {
    if (width == 8) return copy_pieces<16>(data, origin, target);
    if (width == 4) return copy_pieces<8>(data, origin, target);
    if (width == 2) return copy_pieces<4>(data, origin, target);
    copy_pieces<2>(data, origin, target);
  }

  /// Waits until the block's copies are complete.
  __device__ static void await() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
  }

 private:
  template <int kBytes>
  __device__ void copy_pieces(const uint16_t* data, Corner origin, Shared target) const {
#pragma unroll(kBytes == 2 ? 8 : 2)
    for (int piece = threadIdx.x; piece < pieces; piece += blockDim.x) {
      int index = piece;
      const int offset = by_pieces.peel(index) * (kBytes / 2);
      const Shared to = target + 2 * (index * shared_pitch + offset);
      const unsigned col = origin.col + by_span.peel(index), row = origin.row + index;
      const int channel = origin.channel + offset;
      const bool inside = row < whole.rows && col < whole.cols && channel < whole.channels;
      const uint64_t pixel = (origin.image * whole.rows + row) * whole.cols + col;
      move<kBytes>(to, data + (inside ? pixel * whole.pitch + channel : 0), inside);
    }
  }

  template <int kBytes>
  __device__ static void move(Shared to, const uint16_t* from, bool inside) {
    if constexpr (kBytes == 16) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                   "r"(inside ? 16 : 0));
    } else if constexpr (kBytes > 2) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from),
                   "n"(kBytes), "r"(inside ? kBytes : 0));
    } else {
      *static_cast<uint16_t*>(__cvta_shared_to_generic(to)) = *from & -uint16_t{inside};
    }
  }
};

}  // namespace doppio::cuda::conv
