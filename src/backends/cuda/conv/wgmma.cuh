// Hopper's warpgroup matrix multiplication: 64 x 16 times 16 x columns, summed in fp32 registers.
#pragma once

#include <cuda_fp16.h>

#include <type_traits>

#include "backends/cuda/conv/hopper.cuh"
#include "math/portable.hpp"

namespace doppio::cuda::conv {

/// The rows of one multiplication.
inline constexpr int kBlockRows = 64;

/// An operand in shared memory, whose rows run along the summed axis and are swizzled.
struct Matrix {
  uint32_t start;   ///< In units of 16 bytes, in the lower 14 bits.
  uint32_t layout;  ///< The upper half of wgmma's descriptor.

  /// Rows have 32, 64 or 128 bytes. Eight follow each other; the next eight are `octet_bytes` on.
  __device__ static Matrix at(Shared address, int row_bytes, int octet_bytes) {
    const uint32_t swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
    return {(address & 0x3ffff) / 16, swizzle << 30 | octet_bytes / 16};
  }
  /// For transposed operands: rows of 128 bytes are the terms of the sum, and hold 64 of
  /// the product's rows or columns. The next 64 are `box_bytes` on.
  __device__ static Matrix across(Shared address, int box_bytes) {
    const Matrix box = at(address, 128, kSwizzlePeriod);
    return {box.start | box_bytes / 16 << 16, box.layout};
  }
  __device__ Matrix operator+(uint32_t bytes) const { return {start + bytes / 16, layout}; }
  __device__ uint64_t descriptor() const { return uint64_t{layout} << 32 | start; }
};

// An asm statement must spell out each of its registers, in the text and as an operand.
// clang-format off
#define DOPPIO_NAMES_4 "%0, %1, %2, %3"
#define DOPPIO_NAMES_16 DOPPIO_NAMES_4 ", %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define DOPPIO_NAMES_32 DOPPIO_NAMES_16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define DOPPIO_NAMES_48 DOPPIO_NAMES_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define DOPPIO_NAMES_64 DOPPIO_NAMES_48 \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define DOPPIO_NAMES_80 DOPPIO_NAMES_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define DOPPIO_NAMES_96 DOPPIO_NAMES_80 \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define DOPPIO_NAMES_128 DOPPIO_NAMES_96 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define DOPPIO_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define DOPPIO_RUN(i) DOPPIO_FOUR(i), DOPPIO_FOUR(i + 4), DOPPIO_FOUR(i + 8), DOPPIO_FOUR(i + 12)
#define DOPPIO_SUMS_4 DOPPIO_FOUR(0)
#define DOPPIO_SUMS_16 DOPPIO_RUN(0)
#define DOPPIO_SUMS_32 DOPPIO_SUMS_16, DOPPIO_RUN(16)
#define DOPPIO_SUMS_48 DOPPIO_SUMS_32, DOPPIO_RUN(32)
#define DOPPIO_SUMS_64 DOPPIO_SUMS_48, DOPPIO_RUN(48)
#define DOPPIO_SUMS_80 DOPPIO_SUMS_64, DOPPIO_RUN(64)
#define DOPPIO_SUMS_96 DOPPIO_SUMS_80, DOPPIO_RUN(80)
#define DOPPIO_SUMS_128 DOPPIO_SUMS_96, DOPPIO_RUN(96), DOPPIO_RUN(112)

#define DOPPIO_WGMMA_OF(types, columns, count, flag, operands, ...)                          \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, " flag ", 0;\n"                           \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." types                 \
               " {" DOPPIO_NAMES_##count "}, " operands "; }"                                \
               : DOPPIO_SUMS_##count : "r"(int{add}), __VA_ARGS__)
#define DOPPIO_WGMMA(...)                                                                    \
  if constexpr (std::is_same_v<T, __half>) { DOPPIO_WGMMA_OF("f16.f16", __VA_ARGS__); }      \
  else { DOPPIO_WGMMA_OF("bf16.bf16", __VA_ARGS__); }
// clang-format on

/// A thread's share of a 64 x kColumns product: two rows, and a quarter of the columns.
///
/// The hardware deals columns to the four lanes of a quad in pairs. The filter is packed so that a
/// lane's eight columns out of each 32 are neighbouring channels, which it stores in one access.
template <class T, int kColumns>
struct Accumulator {
  float sums[kColumns / 2];

  __device__ float operator()(int row, int octet, int channel) const {
    return sums[octet * 16 + channel / 2 * 4 + row * 2 + channel % 2];
  }

  /// Starts sums = a * b + (add ? sums : 0). With `kAcross`, both come from Matrix::across.
  template <int kAcross = 0>
  __device__ void multiply(Matrix a, Matrix b, bool add) {
#define DOPPIO_OPERANDS "l"(a.descriptor()), "l"(b.descriptor()), "n"(kAcross)
    if constexpr (kColumns == 8) {
      DOPPIO_WGMMA(8, 4, "%4", "%5, %6, add, 1, 1, %7, %7", DOPPIO_OPERANDS)
    } else if constexpr (kColumns == 32) {
      DOPPIO_WGMMA(32, 16, "%16", "%17, %18, add, 1, 1, %19, %19", DOPPIO_OPERANDS)
    } else if constexpr (kColumns == 64) {
      DOPPIO_WGMMA(64, 32, "%32", "%33, %34, add, 1, 1, %35, %35", DOPPIO_OPERANDS)
    } else if constexpr (kColumns == 96) {
      DOPPIO_WGMMA(96, 48, "%48", "%49, %50, add, 1, 1, %51, %51", DOPPIO_OPERANDS)
    } else if constexpr (kColumns == 128) {
      DOPPIO_WGMMA(128, 64, "%64", "%65, %66, add, 1, 1, %67, %67", DOPPIO_OPERANDS)
    } else if constexpr (kColumns == 160) {
      DOPPIO_WGMMA(160, 80, "%80", "%81, %82, add, 1, 1, %83, %83", DOPPIO_OPERANDS)
    } else if constexpr (kColumns == 192) {
      DOPPIO_WGMMA(192, 96, "%96", "%97, %98, add, 1, 1, %99, %99", DOPPIO_OPERANDS)
    } else {
      static_assert(kColumns == 256);
      DOPPIO_WGMMA(256, 128, "%128", "%129, %130, add, 1, 1, %131, %131", DOPPIO_OPERANDS)
    }
  }

  /// The same with `a` in registers: words `lane % 4` and `lane % 4 + 4` of the thread's two rows.
  __device__ void multiply(const uint32_t (&a)[2][2], Matrix b, bool add) {
    static_assert(kColumns == 64);
    DOPPIO_WGMMA(64, 32, "%32", "{%33, %34, %35, %36}, %37, add, 1, 1, 0", "r"(a[0][0]),
                 "r"(a[0][1]), "r"(a[1][0]), "r"(a[1][1]), "l"(b.descriptor()))
  }

  /// Keeps the compiler from reading the sums before this point, which must follow their wait.
  __device__ void settle() {
    DOPPIO_UNROLL
    for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
  }
};

/// The thread's first row in an Accumulator, if it belongs to `warp`. Its second lies 8 further.
__device__ inline int own_row(unsigned warp) { return warp % 4 * 16 + threadIdx.x % 32 / 4; }

/// The first of the eight channels in the thread's `octet` of an Accumulator.
__device__ inline int own_channel(int octet) { return octet * 32 + threadIdx.x % 4 * 8; }

/// The channel, within a tile, that Accumulator expects in `column` of the filter.
DOPPIO_INLINE int channel_of_column(int column) {
  return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/// Closes a batch of multiplications.
__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until at most `kPending` batches are unfinished.
template <int kPending>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

}  // namespace doppio::cuda::conv
