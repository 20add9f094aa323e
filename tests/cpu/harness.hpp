#pragma once

#include <vector>

#include "graph/kernel.hpp"

namespace doppio::cpu {

/// `rows` runs of `cols` floats, `pitch` apart. The gaps hold NaN, which would spoil any result
/// that read them.
struct Tensor {
  int64_t rows, cols, pitch;
  std::vector<float> data;

  static Tensor random(int64_t rows, int64_t cols, int64_t pitch);
  static Tensor random(int64_t rows, int64_t cols) { return random(rows, cols, cols); }
  double at(int64_t row, int64_t col) const { return data[row * pitch + col]; }
  void zero_below(float floor);
};

/// The right answer, dense, and the pitch with which a kernel is to write it.
struct Expected {
  int64_t rows, cols, pitch;
  std::vector<double> data = std::vector<double>(rows * cols);

  double& at(int64_t row, int64_t col) { return data[row * cols + col]; }
};

/// Every candidate must come within 1e-5 in relative L2 error, leave the output's gaps alone, and
/// give the same bits when run again. So must one that can be run on each of so many `lines` alone.
void expect_all_match(const Candidates& candidates, const std::vector<Tensor*>& inputs,
                      const Expected& expected, int64_t lines = 0);

}  // namespace doppio::cpu
