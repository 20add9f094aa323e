#pragma once

#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "backends/cpu/conv/routines.hpp"

// This folder is compiled once per instruction set, each time into the namespace DOPPIO_ISA. It may
// call nothing inline from outside that namespace unless it is DOPPIO_INLINE, not even std::min:
// the linker keeps one copy of such a function, and might keep the AVX-512 one for everybody.

// Routines copy their job to the stack, where no store through a float pointer can alias it.

namespace doppio::cpu::DOPPIO_ISA {

#if defined(__AVX512F__)
inline constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kLanes = 4, kRegisters = 32;
#else
inline constexpr int kLanes = 4, kRegisters = 16;
#endif

/// AVX2 does best with four rows of three vectors, which take every register that it has.
inline constexpr int kPanelVectors = kLanes == 8 ? 3 : kRegisters / 8;

using Vector = float __attribute__((vector_size(4 * kLanes)));
typedef float LooseVector __attribute__((vector_size(4 * kLanes), aligned(4)));

template <class T>
DOPPIO_INLINE constexpr T min(T a, T b) {
  return a < b ? a : b;
}
template <class T>
DOPPIO_INLINE constexpr T max(T a, T b) {
  return a > b ? a : b;
}

DOPPIO_INLINE Vector load(const float* from) { return *reinterpret_cast<const LooseVector*>(from); }
DOPPIO_INLINE void store(float* to, Vector v) { *reinterpret_cast<LooseVector*>(to) = v; }

// With a `count` below kLanes, these touch only so many floats. The other lanes load as zero.
#if defined(__AVX512F__)
DOPPIO_INLINE __mmask16 first_lanes(int count) { return (1u << min(count, kLanes)) - 1; }
DOPPIO_INLINE Vector load(const float* from, int count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}
DOPPIO_INLINE void store(float* to, Vector v, int count) {
  _mm512_mask_storeu_ps(to, first_lanes(count), v);
}
#else
#ifdef __AVX2__
DOPPIO_INLINE __m256i first_lanes(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
DOPPIO_INLINE Vector load_some(const float* from, int count) {
  return _mm256_maskload_ps(from, first_lanes(count));
}
/// In pieces, as a masked store is microcoded on AMD's cores before Zen 4.
DOPPIO_INLINE void store_some(float* to, Vector v, int count) {
  __m128 rest = _mm256_castps256_ps128(v);
  if (count & 4) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(v, 1);
  }
  if (count & 2) {
    _mm_storeu_si64(to + (count & 4), _mm_castps_si128(rest));
    rest = _mm_movehl_ps(rest, rest);
  }
  if (count & 1) _mm_store_ss(to + (count & 6), rest);
}
#else
[[gnu::noinline]] inline Vector load_some(const float* from, int count) {
  return Vector{count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}
[[gnu::noinline]] inline void store_some(float* to, Vector v, int count) {
  for (int i = 0; i < count; ++i) to[i] = v[i];
}
#endif
DOPPIO_INLINE Vector load(const float* from, int count) {
  return count >= kLanes ? load(from) : load_some(from, count);
}
DOPPIO_INLINE void store(float* to, Vector v, int count) {
  count >= kLanes ? store(to, v) : store_some(to, v, count);
}
#endif

// As max and min, which GCC makes a comparison and a blend. Both give `b` if either is NaN.
#if defined(__AVX512F__)
DOPPIO_INLINE Vector larger(Vector a, Vector b) { return _mm512_maskz_max_ps(0xffff, a, b); }
DOPPIO_INLINE Vector smaller(Vector a, Vector b) { return _mm512_maskz_min_ps(0xffff, a, b); }
#elif defined(__AVX2__)
DOPPIO_INLINE Vector larger(Vector a, Vector b) { return _mm256_max_ps(a, b); }
DOPPIO_INLINE Vector smaller(Vector a, Vector b) { return _mm256_min_ps(a, b); }
#else
DOPPIO_INLINE Vector larger(Vector a, Vector b) { return max(a, b); }
DOPPIO_INLINE Vector smaller(Vector a, Vector b) { return min(a, b); }
#endif

// Bit i is set unless element i is zero.
#if defined(__AVX512F__)
DOPPIO_INLINE uint64_t nonzero_lanes(Vector v) { return _mm512_cmpneq_ps_mask(v, Vector{}); }
DOPPIO_INLINE uint64_t nonzeros_of_32(const float* from) {
  return nonzero_lanes(load(from)) | nonzero_lanes(load(from + kLanes)) << kLanes;
}
#elif defined(__AVX2__)
DOPPIO_INLINE uint64_t nonzero_lanes(Vector v) { return _mm256_movemask_ps(Vector(v != 0)); }
DOPPIO_INLINE uint64_t nonzeros_of_32(const float* from) {
  const auto test = [=](int i) { return __m256i(load(from + i * kLanes) != 0); };
  const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(test(0), test(1)),
                                           _mm256_packs_epi32(test(2), test(3)));
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  return static_cast<uint32_t>(_mm256_movemask_epi8(_mm256_permutevar8x32_epi32(bytes, order)));
}
#endif

/// Applies a rectifier to many vectors, in the fewest instructions that its settings allow. After a
/// short sum, the general formula would take as long as the sum did.
template <int kRows, int kCols>
DOPPIO_INLINE void activate(Rectifier activation, Vector (&values)[kRows][kCols]) {
  const auto apply = [&](auto formula) __attribute__((always_inline)) {
    DOPPIO_UNROLLED for (auto& row : values) {
      DOPPIO_UNROLLED for (Vector& x : row) x = formula(x);
    }
  };
  const float slope = activation.slope;
  if (slope == 0) {
    apply([](Vector x) { return larger(Vector{}, x); });
  } else if (slope < 1) {
    apply([=](Vector x) { return larger(x * slope, x); });
  } else if (slope != 1) {
    apply([=](Vector x) { return smaller(x * slope, x); });
  }
  if (activation.ceiling < kInfinity) {
    apply([=](Vector x) { return smaller(activation.ceiling - Vector{}, x); });
  }
}

DOPPIO_INLINE Vector largest(Vector a, Vector b, Vector c, Vector d) {
  return larger(larger(a, b), larger(c, d));
}

/// sum + a * b. In the build for bf16, each float of `a` and `b` is a pair, and both products
/// count. Left to itself, GCC would not fuse the two in the smallest tiles, and a sum's last bits
/// would depend on its tile.
DOPPIO_INLINE Vector multiply_add(Vector sum, float a, Vector b) {
#ifdef DOPPIO_BF16
  return _mm512_dpbf16_ps(sum, __m512bh(_mm512_set1_ps(a)), __m512bh(b));
#elif defined(__AVX512F__)
  return _mm512_fmadd_ps(_mm512_set1_ps(a), b, sum);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(_mm256_set1_ps(a), b, sum);
#else
  return sum + a * b;
#endif
}

/// Steps through memory. The compiler would otherwise keep an offset per step, and spill them.
template <class T>
DOPPIO_INLINE T* advance(T*& pointer, int64_t step) {
  T* const current = pointer;
  pointer += step;
  asm("" : "+r"(pointer));
  return current;
}

/// Spreads the fetching for the next line over the `parts` of this one.
class LinePrefetcher {
 public:
  DOPPIO_INLINE LinePrefetcher(const DepthwiseJob& job, int parts)
      : x_(job.next_x),
        y_(job.next_y),
        x_share_(ceil_div(x_.length, parts)),
        y_share_(ceil_div(y_.length, parts)) {}

  DOPPIO_INLINE void before_part() {
    x_.fetch(x_share_);
    y_.fetch(y_share_);
  }

 private:
  Stretch x_, y_;
  int64_t x_share_, y_share_;
};

void multiply(const MultiplyJob& job);
void multiply_sparse(const MultiplyJob& job, const Sheaf& b, const Sheaf& next_b);
void gather(const GatherJob& job);
void dot_products(const DotJob& job);
void sum_terms(const TermsJob& job);
void depthwise(const DepthwiseJob& job, const Epilogue& epilogue, float* y);
/// Does nothing and returns false if the line is not of the kind that it knows.
bool try_sliding_depthwise(const DepthwiseJob& job, const Epilogue& epilogue, float* y);
void depthwise_gradient(const DepthwiseJob& job, const float* dy, float* sums);
void average_pool(const DepthwiseJob& job, const float* weights, float* y);
void max_pool(const DepthwiseJob& job, float* y, uint8_t* taps);
void max_pool_gradient(const UnpoolJob& job, float* dx);
extern const Winograd kWinograds[kWinogradCount];

}  // namespace doppio::cpu::DOPPIO_ISA
