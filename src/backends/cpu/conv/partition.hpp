#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace doppio::cpu {

/// Cuts [0, total) at multiples of a unit into parts as equal as can be. There is at least one.
class Partition {
 public:
  /// Into `count` parts, or fewer if some would be empty.
  static Partition by_count(int64_t total, int64_t count, int64_t unit = 1);
  /// Into parts of at most `limit`, rounded up to whole units.
  static Partition by_size(int64_t total, int64_t limit, int64_t unit = 1);
  /// Columns into panels for `multiply`.
  static Partition panels(int64_t columns);
  /// The same where each panel makes `tasks` tasks. The panels are narrower if the threads can
  /// then have equal shares.
  static Partition panels(int64_t columns, int64_t tasks);

  int64_t first(int64_t part) const {
    return std::min(total, is_even_ ? part * size : part * units_ / count * unit_);
  }
  int64_t length(int64_t part) const { return first(part + 1) - first(part); }

  int64_t total = 0, count = 1;
  int64_t size = 0;  ///< No part is longer.

 private:
  int64_t unit_ = 1, units_ = 0;
  bool is_even_ = true;  // Spares a division, which counts in a job of a microsecond.
};

/// `columns` rounded up to whole vectors.
int64_t padded(int64_t columns);

/// Splits the fastest-changing coordinate, of `extent`, off a task's index.
inline int64_t take_digit(int64_t& index, int64_t extent) {
  return extent == 1 ? 0 : std::exchange(index, index / extent) % extent;
}

}  // namespace doppio::cpu
