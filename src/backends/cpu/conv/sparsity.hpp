#pragma once

#include <vector>

#include "backends/cpu/conv/offsets.hpp"
#include "backends/cpu/conv/partition.hpp"
#include "backends/cpu/conv/routines.hpp"

// After a ReLU, about half of a's elements are zero, and `multiply_sparse` skips them.
namespace doppio::cpu {

/// The columns of a packed b, cut for `multiply_sparse`.
class Sheaves {
 public:
  /// Whether there is a `multiply_sparse` that could gain on a product of this size.
  static bool suit(int64_t rows, int64_t cols, int64_t depth);

  /// Makes a multiple of `shares`, if the sheaves are then of a good width.
  Sheaves(const Partition& panels, int64_t depth, int shares);

  const Partition& columns() const { return columns_; }
  /// Of one job.
  int64_t max_rows() const;
  /// The rows from `k` on.
  Sheaf of(const float* packed, int64_t index, int64_t k) const;

  /// The share of a's elements that are not zero, below which jobs of so many rows gain.
  double break_even(int64_t rows) const;

 private:
  Partition columns_;
  int64_t depth_;
  int stage_;
  std::vector<Sheaf::Strip> strips_;
  std::vector<int> first_strips_{0};  // Of each sheaf, and then their end.
};

/// Whether less than the share `limit` of a's `count` rows from `first` on is not zero, by a
/// sample.
bool is_sparser_than(double limit, const float* a, const Offsets& rows, int64_t first,
                     int64_t count, int64_t depth);

}  // namespace doppio::cpu
