#include "backends/cpu/conv/sparsity.hpp"

#include <unistd.h>

#include <algorithm>

namespace doppio::cpu {
namespace {

/// A sample is so many pieces of rows, of so many elements.
constexpr int kPieces = 12, kPieceLength = 32;

Partition cut(int64_t columns, int shares) {
  const int64_t vectors = ceil_div(columns, routines().lanes);
  const int64_t fewest = ceil_div(vectors, Sheaf::kMaxVectors);
  const int64_t even = round_up(fewest, shares);
  // It takes eight sums to hide the latency of a multiply-add.
  return Partition::by_count(columns, 8 * even <= vectors ? even : fewest, kCacheLine);
}

/// The rows of so many floats that leave a quarter of the level 1 cache free, in whole vectors.
int stage_for(int64_t width) {
  static const int64_t cache = std::max(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32L << 10) / sizeof(float);
  const int lanes = routines().lanes;
  return std::min<int64_t>(kMaxStage, cache * 3 / 4 / width / lanes * lanes);
}

}  // namespace

bool Sheaves::suit(int64_t rows, int64_t cols, int64_t depth) {
  return routines().multiply_sparse && rows > 0 && depth >= kPieceLength &&
         padded(cols) >= Sheaf::kMinVectors * routines().lanes;
}

Sheaves::Sheaves(const Partition& panels, int64_t depth, int shares)
    : columns_(cut(panels.total, shares)), depth_(depth), stage_(stage_for(padded(columns_.size))) {
  for (int64_t col = 0, panel = 0, sheaf = 0; col < panels.total;) {
    const int64_t start = panels.first(panel), panel_end = panels.first(panel + 1);
    const int64_t sheaf_end = columns_.first(sheaf + 1), end = std::min(panel_end, sheaf_end);
    strips_.push_back({.offset = start * depth + col - start,
                       .pitch = static_cast<int>(padded(panel_end - start)),
                       .width = static_cast<int>(padded(end - col))});
    col = end;
    if (col == panel_end) ++panel;
    if (col == sheaf_end) {
      ++sheaf;
      first_strips_.push_back(std::ssize(strips_));
    }
  }
}

int64_t Sheaves::max_rows() const {
  return std::min<int64_t>(kMaxSums / padded(columns_.size), Offsets::kRamp);
}

Sheaf Sheaves::of(const float* packed, int64_t index, int64_t k) const {
  const int first = first_strips_[index];
  return {packed, &strips_[first], first_strips_[index + 1] - first, k, stage_};
}

double Sheaves::break_even(int64_t rows) const {
  // In cycles for one term of one row, as measured on Zen 2 and, for AVX-512, on Emerald Rapids.
  const double vectors = static_cast<double>(ceil_div(columns_.size, routines().lanes));
  const double dense = 0.55 * vectors, per_nonzero = 0.68 * std::max(vectors, 8.);
  const double stages = 55. * ceil_div(depth_, stage_) / depth_;
  const double joining = (routines().lanes > 8 ? 7.5 : 2.5) * vectors / rows;
  return (dense - stages - joining) / per_nonzero;
}

bool is_sparser_than(double limit, const float* a, const Offsets& rows, int64_t first,
                     int64_t count, int64_t depth) {
  int64_t nonzeros = 0;
  for (int piece = 0; piece < kPieces; ++piece) {
    int64_t buffer;
    const int64_t row = first + (2 * piece + 1) * count / (2 * kPieces);
    const float* start =
        a + *rows.list(row, 1, &buffer) + piece * (depth - kPieceLength) / (kPieces - 1);
    nonzeros += std::count_if(start, start + kPieceLength, [](float x) { return x != 0; });
    // An input without any zeros should cost next to nothing.
    if (piece == 0 && nonzeros == kPieceLength) return false;
  }
  return nonzeros < limit * kPieces * kPieceLength;
}

}  // namespace doppio::cpu
