#include "backends/cuda/conv/gemm_walk.hpp"

#include <gtest/gtest.h>

#include "cuda/conv_trial.hpp"
#include "dice.hpp"

namespace doppio::cuda::conv {
namespace {

constexpr int kPadding = -1;

/// The index of a pixel of x.
int pixel_at(const Convolution& conv, int image, int row, int col) {
  const Sweep &rows = conv.window.rows, &cols = conv.window.cols;
  if (image >= conv.batch || !rows.inside(row) || !cols.inside(col)) return kPadding;
  return (image * rows.in + row) * cols.in + col;
}

/// What the copy engine puts at a place.
int copied_to(int place, const Convolution& conv, const Walk& walk) {
  const int line = place / walk.cols.out;
  return pixel_at(conv, line / walk.rows.out, walk.rows.source(line % walk.rows.out, 0),
                  walk.cols.source(place % walk.cols.out, 0));
}

void expect_right_window(const Convolution& conv, const Walk& walk, int image, int row, int col) {
  const Sweep &rows = conv.window.rows, &cols = conv.window.cols;
  const int window = (image * walk.rows.out + row) * walk.cols.out + col;
  ASSERT_LT(window, walk.windows);
  for (int tap = 0; tap < conv.window.taps(); ++tap) {
    const int down = tap / cols.size, right = tap % cols.size;
    const int shift = down * rows.dilation * walk.cols.out + right * cols.dilation;
    ASSERT_LE(shift, walk.reach);
    ASSERT_EQ(copied_to(window + shift, conv, walk),
              pixel_at(conv, image, rows.source(row, down), cols.source(col, right)));
  }
}

/// The padding on each side is its own, and may be negative, as in a data gradient.
Sweep random_sweep(Dice& between) {
  Sweep sweep{.in = between(12, 20),
              .size = between(1, 4),
              .pad = between(-2, 4),
              .dilation = between(1, 2)};
  sweep.out = sweep.in + sweep.pad + between(-2, 4) - sweep.span(1) + 1;
  return sweep;
}

TEST(ShiftedWalk, FindsEachTapsPixelAFixedNumberOfPlacesOn) {
  int walks = 0;
  for (unsigned seed = 0; seed < 500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice between(seed);
    Convolution conv{square_conv(3, 1, 1, 64, 64, 1)};
    const Sweep rows = conv.window.rows = random_sweep(between);
    const Sweep cols = conv.window.cols = random_sweep(between);
    const std::optional<Walk> walk = shifted_walk(conv);
    if (!walk) continue;
    ++walks;
    for (int i = 0; i < conv.out_pixels(); ++i) {
      expect_right_window(conv, *walk, i / cols.out / rows.out, i / cols.out % rows.out,
                          i % cols.out);
    }
  }
  EXPECT_GT(walks, 250);
}

TEST(ShiftedWalk, SharesThePaddingBetweenRows) {
  const Walk walk = shifted_walk({square_conv(1, 13, 13, 64, 64, 3)}).value_or(Walk{});
  EXPECT_EQ(walk.windows, 12 * 14 + 13);
  EXPECT_EQ(walk.reach, 2 * 14 + 2);
}

TEST(ShiftedWalk, DeclinesStridesSingleTapsTinyImagesAndLongRows) {
  EXPECT_FALSE(shifted_walk({square_conv(1, 13, 13, 64, 64, 3, 2)}));
  EXPECT_FALSE(shifted_walk({square_conv(1, 13, 13, 64, 64, 1)}));
  EXPECT_FALSE(shifted_walk({square_conv(8, 2, 2, 64, 64, 3)}));
  EXPECT_FALSE(shifted_walk({square_conv(1, 9, 20'000'000, 64, 64, 3)}));
}

}  // namespace
}  // namespace doppio::cuda::conv
