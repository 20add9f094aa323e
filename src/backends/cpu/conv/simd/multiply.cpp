#include "backends/cpu/conv/simd/tile.hpp"

namespace doppio::cpu::DOPPIO_ISA {
namespace {

/// A tile's sums, a row of b and an element of a share the vector registers. More than eight rows
/// would spill their addresses from the integer ones.
constexpr int max_rows(int vectors) {
  constexpr int kForProducts = kLanes == 4 ? 1 : 0;  // SSE2 has no fused multiply-add.
  return min(8, (kRegisters - vectors - 1 - kForProducts) / vectors);
}

/// A place in the job's stream, which moves on with every step along the depth.
template <int kVectors>
struct Cursor {
  /// Enough for two tiles to cover a whole panel. A single vector has no load to spare.
  static constexpr int kFetches = kVectors > 1 ? ceil_div(kVectors, 2 * kCacheLine / kLanes) : 0;
  const char* address;
  int64_t stride;
  int tiles = 0;  ///< That have yet to move it.

  DOPPIO_INLINE void step() {
    for (int i = 0; i < kFetches; ++i, address += stride) prefetch(address);
  }
};

/// Spreads the fetching for later jobs over this one's tiles. Only the first few fetch the stream,
/// at a pace that memory can keep. The others save instructions, which count on a shared core.
template <int kVectors>
class Prefetcher {
 public:
  DOPPIO_INLINE Prefetcher(const MultiplyJob& job, int tiles)
      : stream{reinterpret_cast<const char*>(job.stream.start), 0} {
    constexpr int kFetchesPerLine = 7;
    const int per_tile = job.depth * stream.kFetches;
    if (const int64_t floats = job.stream.length; floats > 0 && per_tile > 0) {
      stream.tiles = min<int64_t>(tiles, ceil_div(floats * kFetchesPerLine, kCacheLine * per_tile));
      stream.stride = 4 * min<int64_t>(kCacheLine, ceil_div(floats, stream.tiles * per_tile));
    }
    for (const Stretches& next : job.next) {
      if (next.count > 0) pieces_[count_++] = {next, ceil_div(next.count, tiles)};
    }
  }

  DOPPIO_INLINE void before_tile() {
    for (int i = 0; i < count_; ++i) pieces_[i].left.take(pieces_[i].per_tile).fetch();
  }

  Cursor<kVectors> stream;

 private:
  struct {
    Stretches left;
    int per_tile;
  } pieces_[3];
  int count_ = 0;
};

template <int kRows, int kVectors>
DOPPIO_INLINE void add_terms(const MultiplyJob& job, const float* const (&a)[kRows],
                             Tile<kRows, kVectors>& tile, auto after_each) {
  const float* b = job.b;
  // Fewer instructions count on a shared core. Unrolling by hand would make GCC spill a sum.
#pragma GCC unroll 4
  for (const int64_t *k = job.a_depth, *end = k + job.depth; k != end; ++k, b += tile.kWidth) {
    tile.add_term([&](int i) { return a[i][*k]; }, b);
    after_each();
  }
}

template <int kRows, int kVectors>
[[gnu::noinline, gnu::flatten]] void run_tiles(const MultiplyJob& job, int first, int count,
                                               Prefetcher<kVectors>& prefetcher) {
  Cursor<kVectors> stream = prefetcher.stream;
  for (int row = first; count > 0; --count, row += kRows) {
    prefetcher.before_tile();
    const float* a[kRows];
    DOPPIO_UNROLLED for (int i = 0; i < kRows; ++i) {
      a[i] = job.a + job.a_rows[row + i];
      // Hides the common base, or the compiler spends an addition per row and step to keep it.
      asm("" : "+r"(a[i]));
    }
    Tile<kRows, kVectors> tile(job, row);
    tile.start();
    stream.tiles-- > 0 ? add_terms(job, a, tile, [&] { stream.step(); })
                       : add_terms(job, a, tile, [] {});
    tile.finish();
  }
  prefetcher.stream = stream;
}

/// Runs `count` tiles of `height` rows each.
template <int kVectors, int kRows = max_rows(kVectors)>
DOPPIO_INLINE void run_tiles(const MultiplyJob& job, int first, int count, int height,
                             Prefetcher<kVectors>& prefetcher) {
  if (height == kRows) return run_tiles<kRows, kVectors>(job, first, count, prefetcher);
  if constexpr (kRows > 1) run_tiles<kVectors, kRows - 1>(job, first, count, height, prefetcher);
}

template <int kVectors>
void multiply_panel(const MultiplyJob& job) {
  if constexpr (kVectors > 1) {
    if (job.cols <= (kVectors - 1) * kLanes) return multiply_panel<kVectors - 1>(job);
  }
  // The rows are shared out evenly: a short last tile could not hide the adders' latency.
  const int unit = job.epilogue.pooled ? 4 : 1;
  const int units = job.epilogue.pooled ? job.rows / 4 : job.rows;
  const int tiles = job.epilogue.pooled ? ceil_div(units, max_rows(kVectors) / 4)
                                        : ceil_div(units, max_rows(kVectors));
  const int height = units / tiles * unit, taller = units % tiles;

  Prefetcher<kVectors> prefetcher(job, tiles);
  if (taller > 0) run_tiles<kVectors>(job, 0, taller, height + unit, prefetcher);
  run_tiles<kVectors>(job, taller * (height + unit), tiles - taller, height, prefetcher);
}

}  // namespace

void multiply(const MultiplyJob& job) { multiply_panel<kPanelVectors>(job); }

}  // namespace doppio::cpu::DOPPIO_ISA
