#pragma once

#include "math/portable.hpp"

namespace doppio {

template <int kRows_, int kCols_>
struct Coefficients {
  static constexpr int kRows = kRows_, kCols = kCols_;
  float at[kRows][kCols] = {};

  constexpr auto transposed() const {
    Coefficients<kCols, kRows> result;
    for (int i = 0; i < kRows; ++i) {
      for (int j = 0; j < kCols; ++j) result.at[j][i] = at[i][j];
    }
    return result;
  }
};

/// The matrices of Winograd's F(kTile, kSize): y = output^T [(filter g) * (input d)]. They evaluate
/// polynomials at a few points and at infinity, and interpolate the product.
template <int kTile, int kSize>
struct ToomCook {
  static constexpr int kSpan = kTile + kSize - 1;

  /// The points decide the rounding error. For a span of six, these have less than half that of the
  /// usual 0, ±1, ±2.
  static constexpr double point(int i) {
    constexpr double six[] = {0, 0.625, -0.625, 1.5, -1.5};
    constexpr double others[] = {0, 1, -1, 0.5, -0.5, 2, -2};
    return kSpan == 6 ? six[i] : others[i];
  }

  /// Row i holds the powers of point i, divided on request by its Lagrange denominator.
  template <int kTerms>
  static constexpr auto powers(bool normalised) {
    Coefficients<kSpan, kTerms> result;
    for (int i = 0; i < kSpan - 1; ++i) {
      double power = 1;
      for (int j = 0; j < kSpan - 1; ++j) {
        if (normalised && j != i) power /= point(i) - point(j);
      }
      for (int k = 0; k < kTerms; ++k, power *= point(i)) result.at[i][k] = power;
    }
    result.at[kSpan - 1][kTerms - 1] = 1;
    return result;
  }

  /// Row i holds the polynomial whose roots are all the finite points but point i.
  static constexpr auto numerators() {
    Coefficients<kSpan, kSpan> result;
    for (int i = 0; i < kSpan; ++i) {
      double terms[kSpan] = {1};
      for (int j = 0; j < kSpan - 1; ++j) {
        if (j == i) continue;
        for (int k = kSpan - 1; k >= 0; --k)
          terms[k] = (k ? terms[k - 1] : 0) - point(j) * terms[k];
      }
      for (int k = 0; k < kSpan; ++k) result.at[i][k] = terms[k];
    }
    return result;
  }

  static constexpr auto kInput = numerators();
  static constexpr auto kFilter = powers<kSize>(true);
  static constexpr auto kOutput = powers<kTile>(false);
  static constexpr auto kFilterTransposed = kFilter.transposed();
  static constexpr auto kOutputTransposed = kOutput.transposed();
};

/// Row `row` of a constant matrix times `values`. Zeros and ones cost nothing once it is unrolled.
template <const auto& kMatrix, class V, int kCount>
DOPPIO_INLINE V row_times(int row, const V (&values)[kCount]) {
  constexpr auto matrix = kMatrix;  // A GPU cannot refer to the host's.
  V sum = -V{};                     // Unlike +0, it changes no value that it is added to.
  DOPPIO_UNROLLED for (int i = kCount - 1; i >= 0; --i) {
    if (matrix.at[row][i] != 0) sum += matrix.at[row][i] * values[i];
  }
  return sum;
}

/// Computes matrix * square * matrix^T, of floats or vectors. `read` gives the square's elements,
/// and `write` takes the result's, both row by row.
template <const auto& kMatrix>
DOPPIO_INLINE void sandwich(auto read, auto write) {
  using V = decltype(read(0, 0));
  constexpr int kIn = kMatrix.kCols, kOut = kMatrix.kRows;
  V columns[kOut][kIn];
  DOPPIO_UNROLLED for (int i = 0; i < kIn; ++i) {
    V row[kIn];
    DOPPIO_UNROLLED for (int j = 0; j < kIn; ++j) row[j] = read(i, j);
    DOPPIO_UNROLLED for (int j = 0; j < kOut; ++j) columns[j][i] = row_times<kMatrix>(j, row);
  }
  DOPPIO_UNROLLED for (int i = 0; i < kOut; ++i) {
    DOPPIO_UNROLLED for (int j = 0; j < kOut; ++j) write(i, j, row_times<kMatrix>(i, columns[j]));
  }
}

}  // namespace doppio
