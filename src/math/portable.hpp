#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

// Marks code that both the CPU and CUDA threads run.
#ifdef __CUDACC__
#define DOPPIO_PORTABLE __host__ __device__
#define DOPPIO_UNROLL _Pragma("unroll")
#else
#define DOPPIO_PORTABLE
#define DOPPIO_UNROLL
#endif
// Unrolls a loop with constant bounds on a CPU too, so that its arrays can live in registers.
#if defined(__CUDA_ARCH__)
#define DOPPIO_UNROLLED _Pragma("unroll")
#elif defined(__CUDACC__)
#define DOPPIO_UNROLLED
#else
#define DOPPIO_UNROLLED _Pragma("GCC unroll 64")
#endif
#define DOPPIO_INLINE DOPPIO_PORTABLE inline __attribute__((always_inline))
// For long and rare formulas, which would crowd the kernel that they share with the common ones.
#define DOPPIO_OUT_OF_LINE DOPPIO_PORTABLE inline __attribute__((noinline))

namespace doppio {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// How a tensor's elements are stored. Arithmetic is always in fp32.
enum class Type : uint8_t { f32, f16, bf16, u8 };

DOPPIO_INLINE constexpr int size_of(Type type) {
  return type == Type::f32 ? 4 : type == Type::u8 ? 1 : 2;
}

template <class A, class B>
DOPPIO_INLINE constexpr auto ceil_div(A a, B b) {
  return (a + b - 1) / b;
}

template <class A, class B>
DOPPIO_INLINE constexpr auto round_up(A a, B b) {
  return ceil_div(a, b) * b;
}

}  // namespace doppio
