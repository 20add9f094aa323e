#include "backends/cpu/conv/simd/tile.hpp"

namespace doppio::cpu::DOPPIO_ISA {
namespace {

/// Rows lie too far apart for the processor to predict, so they are fetched so many ahead.
constexpr int kAhead = 4;

template <int kFloats>
DOPPIO_INLINE void fetch(const float* start) {
  DOPPIO_UNROLLED for (int at = 0; at < kFloats; at += kCacheLine) __builtin_prefetch(start + at);
}

/// The intrinsic costs two more instructions, to clear and to widen its result.
DOPPIO_INLINE uint64_t lowest_bit(uint64_t bits) {
  uint64_t index;
  asm("tzcnt %1, %0" : "=r"(index) : "r"(bits) : "cc");
  return index;
}

/// Bit k is set unless a[k] is zero.
DOPPIO_INLINE uint64_t nonzeros(const float* a, int count) {
  if (count == kMaxStage) return nonzeros_of_32(a) | nonzeros_of_32(a + 32) << 32;
  uint64_t bits = 0;
  int k = 0;
  for (; k + kLanes <= count; k += kLanes) bits |= nonzero_lanes(load(a + k)) << k;
  return k < count ? bits | nonzero_lanes(load(a + k, count - k)) << k : bits;
}

/// Lays the strips of `depth` rows side by side, from row `k` on.
template <int kWidth>
DOPPIO_INLINE void join(const Sheaf& b, int k, int depth, float* joined) {
  for (int s = 0; s < b.count; joined += b.strips[s++].width) {
    const auto [offset, pitch, width] = b.strips[s];
    const float* from = b.start(s, k);
    for (float *to = joined, *end = to + depth * kWidth; to != end; to += kWidth, from += pitch) {
      DOPPIO_UNROLLED for (int j = 0; j < kPanelVectors * kLanes; j += kLanes) {
        if (j < width) store(to + j, load(from + j));
      }
    }
  }
}

/// Fetches what `join` will read, spread over so many `parts`.
class StagePrefetcher {
 public:
  DOPPIO_INLINE StagePrefetcher(const Sheaf& b, int k, int depth, int parts)
      : b_(b),
        k_(k),
        depth_(depth),
        share_(ceil_div(b.count * depth * kPanelVectors * kLanes, parts)) {}

  DOPPIO_INLINE void before_part() {
    if (left_.length <= 0 && strip_ < b_.count) {
      left_ = {b_.start(strip_, k_), depth_ * b_.strips[strip_].pitch};
      ++strip_;
    }
    left_.fetch(share_);
  }

 private:
  const Sheaf& b_;
  const int k_, depth_, share_;
  int strip_ = 0;
  Stretch left_;
};

/// Adds the terms from `k` on to each row's sums, which wait in `held` between stages. No two rows
/// have the same zeros, so a tile is one row, and each multiply-add loads its own weights.
template <int kVectors>
DOPPIO_INLINE void run_stage(const MultiplyJob& job, int k, int depth, const float* joined,
                             float* held, StagePrefetcher prefetcher) {
  using Row = Tile<1, kVectors>;
  const bool is_last = k + depth == job.depth;
  const float* const first_term = job.a + job.a_depth[k];
  const auto terms = [&](int row) { return first_term + job.a_rows[min(row, job.rows - 1)]; };
  uint64_t upcoming = nonzeros(terms(0), depth);
  for (int row = 0; row < job.rows; ++row, held += Row::kWidth) {
    // Found a row ahead, the zeros are known when the loop over the others starts.
    uint64_t left = upcoming;
    upcoming = nonzeros(terms(row + 1), depth);
    prefetcher.before_part();
    const int ahead = row + kAhead;
    fetch<kMaxStage>(ahead < job.rows ? terms(ahead) : terms(ahead - job.rows) + depth);
    if (is_last && ahead < job.rows) {
      fetch<Row::kWidth>(job.c + job.c_rows[ahead]);
      if (const float* residual = job.epilogue.residual)
        fetch<Row::kWidth>(residual + job.residual_rows[ahead]);
    }

    Row tile(job, row);
    k == 0 ? tile.start() : tile.resume(held);
    const float* a = terms(row);
    // Or the compiler spends an addition on each term to keep the common base.
    asm("" : "+r"(a));
    for (; left != 0; left &= left - 1) {
      const uint64_t term = lowest_bit(left);
      const float* weights = joined + term * Row::kWidth;
      // An indexed operand would cost Intel's cores a second slot for each multiply-add.
      asm("" : "+r"(weights));
      tile.add_term([&](int) { return a[term]; }, weights);
    }
    is_last ? tile.finish() : tile.suspend(held);
  }
}

template <int kVectors>
[[gnu::noinline, gnu::flatten]] void multiply_sheaf(const MultiplyJob& given, const Sheaf& b,
                                                    const Sheaf& next_b) {
  if constexpr (kVectors > Sheaf::kMinVectors) {
    if (given.cols <= (kVectors - 1) * kLanes)
      return multiply_sheaf<kVectors - 1>(given, b, next_b);
  }
  constexpr int kWidth = kVectors * kLanes;
  alignas(64) float joined[kMaxStage * kWidth], held[kMaxSums];
  const MultiplyJob job = given;
  for (int k = 0; k < job.depth; k += b.stage) {
    const int depth = min(b.stage, job.depth - k), after = k + depth;
    join<kWidth>(b, k, depth, joined);
    const bool is_last = after == job.depth;
    run_stage<kVectors>(job, k, depth, joined, held,
                        {is_last ? next_b : b, is_last ? 0 : after, b.stage, job.rows});
  }
}

}  // namespace

void multiply_sparse(const MultiplyJob& job, const Sheaf& b, const Sheaf& next_b) {
  multiply_sheaf<Sheaf::kMaxVectors>(job, b, next_b);
}

}  // namespace doppio::cpu::DOPPIO_ISA
