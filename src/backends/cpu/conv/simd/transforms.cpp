#include "backends/cpu/conv/simd/vector.hpp"
#include "math/toom_cook.hpp"

namespace doppio::cpu::DOPPIO_ISA {
namespace {

DOPPIO_INLINE bool covers(const Square& square, int row, int col) {
  return square.inside >> (8 * row + col) & 1;
}

DOPPIO_INLINE bool is_whole(const Square& square, int side) {
  return covers(square, 0, 0) && covers(square, side - 1, side - 1);
}

template <int kSide, int kStep = 1>
DOPPIO_INLINE void for_each_inside(const Square& square, auto visit) {
  DOPPIO_UNROLLED for (int i = 0; i <= kSide - kStep; i += kStep) {
    DOPPIO_UNROLLED for (int j = 0; j <= kSide - kStep; j += kStep) {
      if (covers(square, i, j)) visit(i, j);
    }
  }
}

/// From an image's squares to planes.
template <const auto& kMatrix>
[[gnu::flatten]] void spread(const TransformJob& shared, const float* image, float* planes) {
  const TransformJob job = shared;
  constexpr int kSide = kMatrix.kCols;
  const int64_t next_row = job.row - (kSide - 1) * job.col;
  for (int t = 0; t < job.count; ++t) {
    const Square square = job.squares[t];
    for (int c = 0; c < job.channels; c += kLanes) {
      const float* from = image + square.offset + c;
      float* to = planes + t * job.pitch + c;
      const auto next = [&](int j) { return advance(from, j + 1 < kSide ? job.col : next_row); };
      const auto write = [&](int, int, Vector v) { store(advance(to, job.plane), v); };
      const int lanes = job.channels - c;
      if (is_whole(square, kSide) && lanes >= kLanes) {
        sandwich<kMatrix>([&](int, int j) { return load(next(j)); }, write);
      } else {
        const auto read = [&](int i, int j) {
          const float* address = next(j);
          return covers(square, i, j) ? load(address, lanes) : Vector{};
        };
        sandwich<kMatrix>(read, write);
      }
    }
  }
}

/// From planes to an image's squares.
template <const auto& kMatrix>
[[gnu::flatten]] void collect(const TransformJob& shared, const float* planes, float* image) {
  const TransformJob job = shared;
  const Epilogue& epilogue = job.epilogue;
  constexpr int kSide = kMatrix.kRows;
  for (int t = 0; t < job.count; ++t) {
    const Square square = job.squares[t];
    for (int c = 0; c < job.channels; c += kLanes) {
      const int lanes = job.channels - c;
      const float* from = planes + t * job.pitch + c;
      const Vector bias = epilogue.bias ? load(epilogue.bias + c, lanes) : Vector{};
      Vector y[kSide][kSide];
      sandwich<kMatrix>([&](int, int) { return load(advance(from, job.plane)); },
                        [&](int i, int j, Vector v) { y[i][j] = v + bias; });

      if (epilogue.residual) {
        const float* residual = epilogue.residual + square.residual + c;
        for_each_inside<kSide>(square, [&](int i, int j) {
          y[i][j] += load(residual + i * job.residual_row + j * job.residual_col, lanes);
        });
      }
      const auto write = [&](int i, int j, Vector v) {
        store(image + square.offset + c + i * job.row + j * job.col, v, lanes);
      };
      activate(epilogue.activation, y);
      if (kSide % 2 == 0 && epilogue.pooled) {
        for_each_inside<kSide, 2>(square, [&](int i, int j) {
          write(i / 2, j / 2, largest(y[i][j], y[i][j + 1], y[i + 1][j], y[i + 1][j + 1]));
        });
      } else {
        for_each_inside<kSide>(square, [&](int i, int j) { write(i, j, y[i][j]); });
      }
    }
  }
}

template <int kTile, int kSize>
constexpr Winograd winograd() {
  using Matrices = ToomCook<kTile, kSize>;
  return {.tile = kTile,
          .size = kSize,
          .spread_input = spread<Matrices::kInput>,
          .spread_filter = spread<Matrices::kFilter>,
          .spread_output = spread<Matrices::kOutput>,
          .collect_filter = collect<Matrices::kFilterTransposed>,
          .collect_output = collect<Matrices::kOutputTransposed>};
}

}  // namespace

constinit const Winograd kWinograds[kWinogradCount] = {winograd<2, 3>(), winograd<3, 3>(),
                                                       winograd<4, 3>(), winograd<2, 5>(),
                                                       winograd<4, 5>(), winograd<2, 7>()};

}  // namespace doppio::cpu::DOPPIO_ISA
