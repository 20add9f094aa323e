#pragma once

#include "backends/cpu/conv/simd/vector.hpp"

// For windows that keep the channels apart, and are computed one pixel at a time.
namespace doppio::cpu::DOPPIO_ISA {

using Taps = int32_t __attribute__((vector_size(4 * kLanes)));
using Bytes = uint8_t __attribute__((vector_size(kLanes)));

/// The side by side vectors of channels that share a pass over the window. The last may overlap the
/// one before it, and then repeats some of its work.
template <int kVectors, bool kWhole = true>
struct Channels {
  static constexpr int kCount = kVectors;
  int first, end;

  DOPPIO_INLINE Vector load_from(const float* pixel, int i) const {
    return kWhole ? load(pixel + start(i)) : load(pixel, end);
  }
  DOPPIO_INLINE void store_to(float* pixel, int i, Vector v) const {
    kWhole ? store(pixel + start(i), v) : store(pixel, v, end);
  }
  DOPPIO_INLINE Taps load_from(const uint8_t* pixel, int i) const {
    if (kWhole) return widen(pixel + start(i));
    Taps taps{};
    for (int lane = 0; lane < end; ++lane) taps[lane] = pixel[lane];
    return taps;
  }
  DOPPIO_INLINE void store_to(uint8_t* pixel, int i, Taps taps) const {
    const Bytes bytes = narrow(taps);
    __builtin_memcpy(pixel + start(i), &bytes, kWhole ? kLanes : end);
  }

 private:
  DOPPIO_INLINE int start(int i) const {
    return kWhole && i == kVectors - 1 ? end - kLanes : first + i * kLanes;
  }
  DOPPIO_INLINE static Taps widen(const uint8_t* from) {
#if defined(__AVX512F__)
    return Taps(_mm512_maskz_cvtepu8_epi32(0xffff, _mm_loadu_si128((const __m128i_u*)from)));
#elif defined(__AVX2__)
    return Taps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i_u*)from)));
#else
    return Taps{from[0], from[1], from[2], from[3]};
#endif
  }
  DOPPIO_INLINE static Bytes narrow(Taps taps) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    const __m128i words = _mm_packus_epi32(_mm256_castsi256_si128(__m256i(taps)),
                                           _mm256_extracti128_si256(__m256i(taps), 1));
    return Bytes(_mm_cvtsi128_si64(_mm_packus_epi16(words, words)));
#else
    return __builtin_convertvector(taps, Bytes);
#endif
  }
};

DOPPIO_INLINE void for_each_part(int channels, auto visit) {
  if (channels < kLanes) return visit(Channels<1, false>{0, channels});
  int c = 0;
  for (; c + 4 * kLanes <= channels; c += 4 * kLanes) visit(Channels<4>{c, c + 4 * kLanes});
  if (channels - c > 3 * kLanes) return visit(Channels<4>{c, channels});
  if (channels - c > 2 * kLanes) return visit(Channels<3>{c, channels});
  if (channels - c > kLanes) return visit(Channels<2>{c, channels});
  if (channels > c) visit(Channels<1>{c, channels});
}

/// The taps of one output pixel that lie on the input.
class Footprint {
 public:
  DOPPIO_INLINE Footprint(const DepthwiseJob& job, int col) : job_(job), last_(job.cols.size) {
    const Sweep& cols = job.cols;
    while (first_ < last_ && cols.source(col, first_) < 0) ++first_;
    while (first_ < last_ && cols.source(col, last_ - 1) >= cols.in) --last_;
    start_ = cols.source(col, first_) * job.in_pitch;
  }

  /// Calls visit(the input pixel, its tap).
  DOPPIO_INLINE void for_each(auto visit) const {
    const int64_t step = job_.cols.dilation * job_.in_pitch;
    for (const auto* line = job_.lines; line != job_.lines + job_.line_count; ++line) {
      const float* pixel = line->x + start_;
      for (int tap = first_; tap < last_; ++tap, pixel += step) visit(pixel, line->tap + tap);
    }
  }

 private:
  const DepthwiseJob& job_;
  int first_ = 0, last_;
  int64_t start_;
};

}  // namespace doppio::cpu::DOPPIO_ISA
