#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "core/parallel.hpp"
#include "math/portable.hpp"

// The loader chooses among clones before ThreadSanitizer is ready for their resolvers.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define DOPPIO_PER_INSTRUCTION_SET \
  __attribute__((flatten, target_clones("default", "arch=x86-64-v3", "arch=x86-64-v4")))
#else
#define DOPPIO_PER_INSTRUCTION_SET __attribute__((flatten))
#endif

// glibc has vector versions of these, but says so only under -ffast-math.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
extern "C" {
[[gnu::simd("notinbranch")]] float expf(float) noexcept;
#if __GLIBC_PREREQ(2, 35)
[[gnu::simd("notinbranch")]] float expm1f(float) noexcept;
[[gnu::simd("notinbranch")]] float log1pf(float) noexcept;
[[gnu::simd("notinbranch")]] float tanhf(float) noexcept;
#endif
}
#endif

namespace doppio::cpu {

/// Takes the body by value, so that the compiler knows that stores leave its captures alone.
template <class Body>
DOPPIO_PER_INSTRUCTION_SET void run_range(const Body body, int64_t first, int64_t last) {
  for (int64_t i = first; i < last; ++i) body(i);
}

/// See backends/portable/operands.hpp.
struct Executor {
  static constexpr int kLanes = 16;
  static constexpr bool kTeamsAreSlow = false;
  static constexpr size_t kScratchBytes = 0;

  /// One thread, which does all the team's work in order.
  struct Team {
    template <class Body>
    void for_each(int count, const Body& body) const {
      for (int i = 0; i < count; ++i) body(i);
    }
    static int increment(int& counter) { return std::atomic_ref(counter)++; }
  };

  void* stream;
  void* scratch;

  template <class Body>
  void for_each(int64_t count, const Body& body, int64_t grain = 512) const {
    parallel_for(count, grain, [&](int64_t first, int64_t last) { run_range(body, first, last); });
  }

  template <class Body>
  void for_each_team(int64_t count, const Body& body) const {
    for_each(count, [&](int64_t i) { body(Team{}, i); }, 16);
  }

  /// Sums blocks of a fixed size and then their sums, which loses few digits and does not depend
  /// on the number of threads.
  template <class Sum, class Term, class Finish>
  void reduce(int64_t rows, int64_t columns, bool columns_adjacent, const Term& term,
              const Finish& finish) const {
    const int64_t block = std::max<int64_t>(64, rows / 256);
    const int64_t blocks = ceil_div(rows, block);
    // Columns that lie side by side are summed together, so that memory is read in long runs.
    constexpr int64_t kBand = 16;
    const int64_t band = columns_adjacent ? kBand : 1, bands = ceil_div(columns, band);
    std::vector<Sum> partials(blocks * columns);
    const auto sum_block = [=, all = partials.data()](int64_t i) {
      const int64_t top = i / bands * block, bottom = std::min(rows, top + block);
      const int64_t left = i % bands * band, right = std::min(columns, left + band);
      Sum* const sums = all + i / bands * columns;
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t column = left; column < right; ++column) sums[column].merge(term(row, column));
      }
    };
    for_each(blocks * bands, sum_block, ceil_div(256, std::min(band, columns) * block + 1));
    const auto sum_column = [=, all = partials.data()](int64_t column) {
      Sum sum{};
      for (int64_t i = 0; i < blocks; ++i) sum.merge(all[i * columns + column]);
      finish(column, sum);
    };
    for_each(columns, sum_column, 64);
  }
};

}  // namespace doppio::cpu
