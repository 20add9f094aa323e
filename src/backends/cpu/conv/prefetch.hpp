#pragma once

#include <cstdint>

#include "math/portable.hpp"

/// Blocked loops visit memory in pieces too short for the processor to predict. So each job is told
/// what the next one needs, and fetches that a little at a time between its own arithmetic.
namespace doppio::cpu {

/// In floats.
inline constexpr int kCacheLine = 16;

/// Whether a tensor of so many floats is likely to lie far enough away to be worth fetching.
DOPPIO_INLINE bool is_distant(int64_t floats) { return floats > 512 << 10; }

/// Where a kernel may expect its input and output: as `is_distant` says, or in its thread's cache.
enum class Distance : uint8_t { by_size, near };

/// Never faults, whatever the address.
DOPPIO_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Consecutive floats.
struct Stretch {
  const float* start = nullptr;
  int64_t length = 0;

  /// Fetches the first `floats`, rounded up to cache lines, and drops them from the stretch.
  DOPPIO_INLINE void fetch(int64_t floats) {
    const int64_t taken = round_up(floats < length ? floats : length, kCacheLine);
    for (int64_t at = 0; at < taken; at += kCacheLine) prefetch(start + at);
    start += taken;
    length -= taken;
  }
};

/// `count` stretches of `length` floats, which start at base[offsets[i]].
struct Stretches {
  const float* base = nullptr;
  const int64_t* offsets = nullptr;
  int count = 0, length = 0;

  /// Splits off the first `wanted`, or all that are left.
  DOPPIO_INLINE Stretches take(int wanted) {
    const Stretches taken{base, offsets, wanted < count ? wanted : count, length};
    offsets += taken.count;
    count -= taken.count;
    return taken;
  }

  DOPPIO_INLINE void fetch() const {
    for (int i = 0; i < count; ++i) {
      const float* start = base + offsets[i];
      for (int at = 0; at < length; at += kCacheLine) prefetch(start + at);
    }
  }
};

}  // namespace doppio::cpu
