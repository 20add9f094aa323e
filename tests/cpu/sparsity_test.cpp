#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backends/cpu/conv/product.hpp"
#include "core/parallel.hpp"
#include "cpu/harness.hpp"
#include "dice.hpp"

namespace doppio::cpu {
namespace {

/// Compares products whose a is mostly zeros with those that multiply every term.
class SparseProduct : public testing::Test {
 protected:
  void SetUp() override {
    if (!routines().multiply_sparse) GTEST_SKIP() << "The vectors are too short to skip zeros";
  }
  void TearDown() override { set_thread_count(threads_); }

  /// Draws the operands, their pitches and the epilogue.
  void prepare(int groups, int rows, int cols, int depth, int percent_kept) {
    a = Tensor::random(rows, groups * depth, groups * depth + draw(0, 1) * 5);
    for (float& x : a.data) x = draw(0, 99) < percent_kept ? x : 0;
    b = Tensor::random(groups * depth, cols);
    bias_ = Tensor::random(1, groups * cols);
    residual_ = Tensor::random(rows, groups * cols);
    pitch_ = groups * cols + draw(0, 1) * 3;
    product_ = {.groups = groups,
                .cols = cols,
                .a_rows = Offsets(rows, a.pitch),
                .a_depth = Offsets(depth, 1),
                .b_depth = Offsets(depth, cols),
                .c_rows = Offsets(rows, pitch_),
                .residual_rows = Offsets(rows, groups * cols),
                .a_group = depth,
                .b_group = int64_t{depth} * cols};
    epilogue_ = {.bias = draw(0, 1) ? bias_.data.data() : nullptr,
                 .residual = draw(0, 1) ? residual_.data.data() : nullptr,
                 .activation = draw(0, 1) ? Rectifier{0.1f} : Rectifier{}};
    division_ = draw(0, 1) ? Division::rows : Division::cols;
  }

  /// On all threads, or on one in two parts.
  std::vector<float> result(bool in_parts = false, Multiply multiply = routines().multiply) {
    const Multiplier multiplier(product_, {division_, true, 1, multiply});
    std::vector<float> packed(multiplier.packed_bytes() / sizeof(float)), c(a.rows * pitch_, 7);
    multiplier.pack(b.data.data(), packed.data());
    if (in_parts) {
      const int64_t half = a.rows / 2;
      multiplier.run_rows(a.data.data(), packed.data(), c.data(), epilogue_, 0, half);
      multiplier.run_rows(a.data.data(), packed.data(), c.data(), epilogue_, half, a.rows - half);
    } else {
      multiplier.run(a.data.data(), packed.data(), c.data(), epilogue_);
    }
    return c;
  }

  /// A Multiplier skips nothing if it is given another inner loop.
  std::vector<float> result_of_every_term() {
    return result(false, [](const MultiplyJob& job) { routines().multiply(job); });
  }

  Dice draw;
  Tensor a, b;

 private:
  const int threads_ = thread_count();
  Tensor bias_, residual_;
  int64_t pitch_ = 0;
  Product product_;
  Epilogue epilogue_;
  Division division_ = Division::rows;
};

TEST_F(SparseProduct, GivesTheSameBitsAsMultiplyingEveryTerm) {
  for (int i = 0; i < 200; ++i) {
    set_thread_count(draw(1, 5));
    prepare(draw(0, 3) ? 1 : 2, draw(2, i % 8 ? 80 : 700), draw(30, 420), draw(20, 600),
            draw(0, 60));
    const std::vector<float> expected = result_of_every_term();
    ASSERT_TRUE(result() == expected) << "problem " << i;
    ASSERT_TRUE(result(/*in_parts=*/true) == expected) << "problem " << i << " in parts";
  }
}

TEST_F(SparseProduct, NeverReadsTheWeightsOfAZero) {
  set_thread_count(2);
  for (int cols = 6 * routines().lanes; cols < 26 * routines().lanes; cols += 7) {
    prepare(1, 100, cols, draw(64, 300), 15);
    const int64_t term = draw(0, a.cols - 1);
    for (int64_t row = 0; row < a.rows; ++row) a.data[row * a.pitch + term] = 0;
    const std::vector<float> expected = result_of_every_term();
    std::fill_n(&b.data[term * cols], cols, NAN);
    ASSERT_TRUE(result() == expected) << cols << " columns";
    ASSERT_TRUE(result(/*in_parts=*/true) == expected) << cols << " columns in parts";
  }
}

TEST_F(SparseProduct, PassesOnANotANumber) {
  prepare(1, 100, 128, 100, 15);
  a.data[3] = a.data[a.pitch + 99] = NAN;
  EXPECT_EQ(std::ranges::count_if(result(), [](float x) { return std::isnan(x); }), 2 * 128);
}

}  // namespace
}  // namespace doppio::cpu
