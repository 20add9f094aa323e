#pragma once

#include "backends/cpu/conv/simd/vector.hpp"

namespace doppio::cpu::DOPPIO_ISA {

/// The sums for kRows rows of a job, held in registers.
template <int kRows, int kVectors>
class Tile {
 public:
  static constexpr int kWidth = kVectors * kLanes;

  DOPPIO_INLINE Tile(const MultiplyJob& job, int row)
      : job_(job), row_(row), tail_(job.cols - (kVectors - 1) * kLanes) {}

  DOPPIO_INLINE void start() {
    const float* bias = job_.epilogue.bias;
    DOPPIO_UNROLLED for (int j = 0; j < kVectors; ++j) {
      const Vector start =
          bias ? load(bias + j * kLanes, j + 1 < kVectors ? kLanes : tail_) : Vector{};
      DOPPIO_UNROLLED for (int i = 0; i < kRows; ++i) sums_[i][j] = start;
    }
  }

  /// These two break a sum off and take it up again, without changing its rounding.
  DOPPIO_INLINE void suspend(float* to) const {
    DOPPIO_UNROLLED for (int i = 0; i < kRows; ++i) {
      DOPPIO_UNROLLED for (int j = 0; j < kVectors; ++j, to += kLanes) store(to, sums_[i][j]);
    }
  }
  DOPPIO_INLINE void resume(const float* from) {
    DOPPIO_UNROLLED for (int i = 0; i < kRows; ++i) {
      DOPPIO_UNROLLED for (int j = 0; j < kVectors; ++j, from += kLanes) sums_[i][j] = load(from);
    }
  }

  /// Adds a(i) times the row `b` to each row i.
  DOPPIO_INLINE void add_term(auto a, const float* b) {
    Vector weights[kVectors];
    DOPPIO_UNROLLED for (int j = 0; j < kVectors; ++j) weights[j] = load(b + j * kLanes);
    DOPPIO_UNROLLED for (int i = 0; i < kRows; ++i) {
      DOPPIO_UNROLLED for (int j = 0; j < kVectors; ++j) {
        sums_[i][j] = multiply_add(sums_[i][j], a(i), weights[j]);
      }
    }
  }

  DOPPIO_INLINE void finish() {
    const Epilogue epilogue = job_.epilogue;
    // Adding earlier sums last, rather than starting from them, keeps long sums accurate.
    if (job_.partial) add([&](int i) { return job_.partial + (row_ + i) * kWidth; });
    if (epilogue.residual) {
      add([&](int i) { return epilogue.residual + job_.residual_rows[row_ + i]; });
    }
    activate(epilogue.activation, sums_);
    const auto write_all = [&](int tail) {
      if (kRows % 4 != 0 || !epilogue.pooled) {
        return write<1>(tail, [&](int i, int j) { return sums_[i][j]; });
      }
      write<4>(tail, [&](int i, int j) {
        return largest(sums_[i][j], sums_[i + 1][j], sums_[i + 2][j], sums_[i + 3][j]);
      });
    };
    // One test for the tile spares one for each row.
    tail_ == kLanes ? write_all(kLanes) : write_all(tail_);
  }

 private:
  DOPPIO_INLINE void add(auto row_address) {
    DOPPIO_UNROLLED for (int i = 0; i < kRows; ++i) {
      const float* from = row_address(i);
      DOPPIO_UNROLLED for (int j = 0; j < kVectors; ++j, from += kLanes) {
        sums_[i][j] += j + 1 < kVectors ? load(from) : load(from, tail_);
      }
    }
  }

  template <int kMerged>
  DOPPIO_INLINE void write(int tail, auto value) {
    float* const c = job_.c;
    const int64_t* const c_rows = job_.c_rows + row_ / kMerged;
    DOPPIO_UNROLLED for (int i = 0; i < kRows / kMerged; ++i) {
      float* to = c + c_rows[i];
      DOPPIO_UNROLLED for (int j = 0; j < kVectors; ++j, to += kLanes) {
        const Vector v = value(i * kMerged, j);
        j + 1 < kVectors ? store(to, v) : store(to, v, tail);
      }
    }
  }

  const MultiplyJob& job_;
  const int row_, tail_;
  Vector sums_[kRows][kVectors];
};

}  // namespace doppio::cpu::DOPPIO_ISA
