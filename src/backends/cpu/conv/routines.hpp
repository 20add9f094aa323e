#pragma once

#include <cstdint>

#include "backends/cpu/conv/prefetch.hpp"
#include "math/rectifier.hpp"
#include "math/window.hpp"

/// The boundary between the drivers, which divide the work and are compiled once, and the vector
/// code in simd/, which is compiled for each instruction set. Only plain data crosses it.
namespace doppio::cpu {

/// The widest panel, in floats, of any instruction set.
inline constexpr int kMaxPanel = 64;
/// No job has more sums.
inline constexpr int kMaxSums = 18 << 10;

/// What happens to sums on their way out: pool(activation(sum + bias + residual)).
struct Epilogue {
  const float* bias = nullptr;
  const float* residual = nullptr;
  Rectifier activation;
  bool pooled = false;

  /// The same for a part of the output that starts at `channel`.
  DOPPIO_INLINE Epilogue from(int64_t channel) const {
    return {bias ? bias + channel : nullptr, residual ? residual + channel : nullptr, activation,
            pooled};
  }
};

/// c = epilogue(a b + partial), where b is one panel: no wider than the registers can accumulate.
struct MultiplyJob {
  int rows, cols, depth;
  /// Element (i, k) is a[a_rows[i] + a_depth[k]].
  const float* a;
  const int64_t* a_rows;
  const int64_t* a_depth;
  /// These two are dense, with rows padded to whole vectors. `partial` may be null, or c.
  const float* b;
  const float* partial = nullptr;
  /// Row i starts at c[c_rows[i]]. Pooling makes one row of each four.
  float* c;
  const int64_t* c_rows;
  Epilogue epilogue;
  const int64_t* residual_rows = nullptr;
  /// What later jobs need. The stream is fetched along with the arithmetic. The rest is fetched
  /// between tiles, which stalls the core unless it is little.
  Stretch stream;
  Stretches next[3];
};

/// The bits of a mask.
inline constexpr int kMaxStage = 64;

/// The b of `multiply_sparse`: as many columns as one row's sums have registers for. They come
/// from several panels.
struct Sheaf {
  static constexpr int kMinVectors = 6, kMaxVectors = 12;

  /// Whole vectors of one panel.
  struct Strip {
    int64_t offset;
    int pitch, width;
  };

  const float* packed = nullptr;
  const Strip* strips = nullptr;
  int count = 0;
  int64_t first_row = 0;
  int stage = kMaxStage;  ///< So many rows at a time are copied to the nearest cache.

  DOPPIO_INLINE const float* start(int strip, int row) const {
    return packed + strips[strip].offset + (first_row + row) * strips[strip].pitch;
  }
};

/// to[i * pitch + j] = from[row_offsets[i] + j * step] for j < cols, and zero for j < width.
struct GatherJob {
  int rows, cols;
  const float* from;
  const int64_t* row_offsets;
  int64_t step;
  float* to;
  int64_t pitch;
  int width;
};

/// c[i * pitch + j] = row i of a times row j of b, both dense.
struct DotJob {
  int rows, cols;
  int64_t depth;
  const float* a;
  const float* b;
  float* c;
  int64_t pitch;
};

/// c = the sum of a[k] times row k of a dense b, for each k of `terms`.
struct TermsJob {
  int64_t cols, count;
  const int64_t* terms;
  const float* a;
  const float* b;
  float* c;
};

/// One line of the output of a depthwise convolution, or of pooling.
struct DepthwiseJob {
  /// An input line under the window, and the first of the taps that lie on it.
  struct Line {
    const float* x;
    int tap;
  };

  Sweep cols;
  int channels;
  int64_t in_pitch, out_pitch;
  const Line* lines;
  int line_count;
  const float* filter;  ///< [tap][channel], as is its gradient.
  int filter_pitch;
  Stretch next_x, next_y;  ///< What the next line adds.
};

/// One line of the gradient at max pooling's input.
struct UnpoolJob {
  /// A line of windows that lie on it: their first pixel, and the first of their taps that does.
  struct Line {
    int64_t pixel;
    int tap;
  };

  Sweep cols;
  int channels;
  const float* dy;
  int64_t dy_pitch;
  const uint8_t* taps;
  const Line* lines;
  int line_count;
};

/// Up to 8x8 pixels of an image.
struct Square {
  int64_t offset;    ///< Of the top left pixel, which may lie outside.
  uint64_t inside;   ///< Bit 8 * row + col is set for the pixels that exist.
  int64_t residual;  ///< The offset in the residual.
};

/// Takes squares of an image to Winograd's domain or back. There, each point has a plane, in which
/// each square has a row of channels, padded to whole vectors.
struct TransformJob {
  const Square* squares;
  int count, channels;
  int64_t row, col;      ///< The image's strides.
  int64_t plane, pitch;  ///< From plane to plane, and from row to row.
  Epilogue epilogue;     ///< On the way back.
  int64_t residual_row, residual_col;
};

/// F(tile x tile, size x size). The filter gradient goes the other way through the same matrices.
struct Winograd {
  using Transform = void (*)(const TransformJob&, const float* from, float* to);

  int tile, size;
  Transform spread_input, spread_filter, spread_output;
  Transform collect_filter, collect_output;

  DOPPIO_INLINE int taps() const { return size * size; }
  DOPPIO_INLINE int points() const { return (tile + size - 1) * (tile + size - 1); }
};

inline constexpr int kWinogradCount = 6;

using Multiply = void (*)(const MultiplyJob&);

/// For these, the bits of a float hold a pair of bf16 numbers.
struct Bf16Routines {
  /// `count` must be even. `pairs` may be `from`.
  void (*round)(const float* from, int64_t count, float* pairs);
  /// The elements of a and b are pairs.
  Multiply multiply;
};

/// Intel's matrix units add up 32x32 sums, and a step takes 32 terms of each, in bf16.
inline constexpr int kAmxSide = 32, kAmxStepFloats = kAmxSide * kAmxSide / 2;

/// Up to 16 neighbouring elements of a patch.
struct Run {
  int64_t offset;  ///< From the patch's corner.
  uint16_t mask;   ///< The lanes that exist.
};

/// Copies patches to rows of bf16 pairs, two runs to a step.
struct PatchJob {
  int rows, steps;
  const float* x;
  const int64_t* corners;
  const Run* runs;
  float* pairs;
  int64_t pitch;
};

/// sums = a b, for up to 32 columns. a and the sums have room for whole strips of 32 rows.
struct TileJob {
  int rows, cols, steps;
  const float* a;
  int64_t a_pitch;
  const float* b;  ///< [step][half of the columns][pair of terms][column]
  float* sums;     ///< Dense, with rows padded to whole vectors.
  bool continues;  ///< The product is added to the sums.
  Stretch next_b;
};

struct AmxRoutines {
  /// A thread calls these two around its use of `multiply`.
  void (*acquire)();
  void (*release)();
  void (*round_patches)(const PatchJob&);
  void (*multiply)(const TileJob&);
};

struct Routines {
  const char* name;  ///< Of the instruction set.
  int lanes;         ///< Floats in a vector.
  int panel;         ///< The most columns that `multiply` takes.
  Multiply multiply;
  void (*gather)(const GatherJob&);
  void (*dot_products)(const DotJob&);
  void (*sum_terms)(const TermsJob&);
  void (*depthwise)(const DepthwiseJob&, const Epilogue&, float* y);
  /// Adds the line's share of the filter gradient to `sums`.
  void (*depthwise_gradient)(const DepthwiseJob&, const float* dy, float* sums);
  /// Pooling takes no dilation. Each pixel's sum has a weight, and `taps` may be null.
  void (*average_pool)(const DepthwiseJob&, const float* weights, float* y);
  void (*max_pool)(const DepthwiseJob&, float* y, uint8_t* taps);
  void (*max_pool_gradient)(const UnpoolJob&, float* dx);
  const Winograd* winograds;
  /// Skips a's zeros, and gives the same sums as `multiply`. It takes a dense depth and no pooling.
  /// Null for vectors of four floats.
  void (*multiply_sparse)(const MultiplyJob&, const Sheaf& b, const Sheaf& next_b) = nullptr;
  const Bf16Routines* bf16 = nullptr;  ///< Null unless the processor has the instructions.
};

/// Those for the best instruction set that the processor has and DOPPIO_ISA allows.
const Routines& routines();

/// Null without matrix units. Asking for them changes the whole process, whose signal stacks must
/// then be larger, so this is called only when they are wanted.
const AmxRoutines* amx_routines();

}  // namespace doppio::cpu
