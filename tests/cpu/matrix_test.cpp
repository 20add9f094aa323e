#include <gtest/gtest.h>

#include "backends/cpu/conv/candidates.hpp"
#include "cpu/harness.hpp"

namespace doppio::cpu {
namespace {

/// The elements of a below `floor` become zero.
void check(const MatrixProblem& p, float floor) {
  SCOPED_TRACE(testing::Message() << p.rows << " x " << p.cols << " x " << p.depth
                                  << ", transposed " << p.transpose_a << p.transpose_b);
  Tensor a = p.transpose_a ? Tensor::random(p.depth, p.rows) : Tensor::random(p.rows, p.depth);
  Tensor b = p.transpose_b ? Tensor::random(p.cols, p.depth) : Tensor::random(p.depth, p.cols);
  a.zero_below(floor);
  Expected c{p.rows, p.cols, p.cols};
  for (int64_t i = 0; i < p.rows; ++i) {
    for (int64_t j = 0; j < p.cols; ++j) {
      for (int64_t k = 0; k < p.depth; ++k) {
        c.at(i, j) +=
            (p.transpose_a ? a.at(k, i) : a.at(i, k)) * (p.transpose_b ? b.at(j, k) : b.at(k, j));
      }
    }
  }
  expect_all_match(matrix_products(p), {&a, &b}, c);
}

void check_all_transpositions(int rows, int cols, int depth, float floor = -1) {
  for (const bool transpose_a : {false, true}) {
    for (const bool transpose_b : {false, true}) {
      check({Type::f32, rows, cols, depth, transpose_a, transpose_b, /*constant_b=*/true, false},
            floor);
    }
  }
}

TEST(MatrixProduct, HandlesEveryTileShape) {
  for (int rows = 1; rows <= 9; ++rows) {
    for (const int cols : {1, 7, 16, 21, 40, 64}) check_all_transpositions(rows, cols, 19);
  }
}

TEST(MatrixProduct, SpansSeveralBlocksInEachDirection) {
  check_all_transpositions(301, 70, 33);
  check_all_transpositions(13, 131, 700);
}

TEST(MatrixProduct, MultipliesVectors) {
  check_all_transpositions(1, 203, 1031);
  check_all_transpositions(203, 1, 1031);
  check_all_transpositions(50, 67, 1);
}

TEST(MatrixProduct, SkipsZeros) {
  for (const float floor : {0.f, 0.99f, 1.f}) {
    check_all_transpositions(1, 203, 1031, floor);
    check_all_transpositions(1, 5, 7, floor);
    check_all_transpositions(70, 203, 131, floor);
  }
}

TEST(MatrixProduct, AcceptsEmptyMatrices) {
  check_all_transpositions(0, 5, 7);
  check_all_transpositions(3, 0, 7);
  check_all_transpositions(3, 5, 0);
  check_all_transpositions(1, 5, 0);
  check_all_transpositions(1, 0, 7);
}

}  // namespace
}  // namespace doppio::cpu
