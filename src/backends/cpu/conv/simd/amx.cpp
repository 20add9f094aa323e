#include "backends/cpu/conv/simd/vector.hpp"

// Tiles 0 to 3 hold sums of 16x16, tiles 4 and 5 the rows of a above each other, and tiles 6 and 7
// the columns of b side by side.
namespace doppio::cpu::DOPPIO_ISA {
namespace {

constexpr int kTileRows = 16, kTileRowBytes = 64;

void acquire() {
  struct alignas(64) Configuration {
    uint8_t palette = 1, reserved[15] = {};
    uint16_t row_bytes[16] = {};
    uint8_t rows[16] = {};
  };
  static constexpr Configuration kWholeTiles = [] {
    Configuration all;
    for (int tile = 0; tile < 8; ++tile) {
      all.row_bytes[tile] = kTileRowBytes;
      all.rows[tile] = kTileRows;
    }
    return all;
  }();
  _tile_loadconfig(&kWholeTiles);
}

void release() { _tile_release(); }

void round_patches(const PatchJob& given) {
  const PatchJob job = given;
  for (int row = 0; row < job.rows; ++row) {
    const float* corner = job.x + job.corners[row];
    const auto terms = [&](const Run& run) {
      return _mm512_maskz_loadu_ps(run.mask, corner + run.offset);
    };
    for (int step = 0; step < job.steps; ++step) {
      const auto pairs =
          _mm512_cvtne2ps_pbh(terms(job.runs[2 * step + 1]), terms(job.runs[2 * step]));
      store(job.pairs + row * job.pitch + step * kLanes, Vector(pairs));
    }
  }
}

/// Adds up 32 rows from `row` on, by one vector of columns or two.
template <bool kWide>
DOPPIO_INLINE void multiply_strip(const TileJob& job, int row, Stretch& next_b, int64_t share) {
  constexpr int kPitch = kWide ? 2 * kLanes : kLanes, kBytes = sizeof(float) * kPitch;
  float *upper = job.sums + row * kPitch, *lower = upper + kTileRows * kPitch;
  if (job.continues) {
    _tile_loadd(0, upper, kBytes);
    _tile_loadd(2, lower, kBytes);
    if (kWide) _tile_loadd(1, upper + kLanes, kBytes);
    if (kWide) _tile_loadd(3, lower + kLanes, kBytes);
  } else {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  }
  const float *a = job.a + row * job.a_pitch, *b = job.b;
  const int64_t a_bytes = job.a_pitch * 4;
  for (int step = 0; step < job.steps; ++step, a += kLanes, b += kAmxStepFloats) {
    // The hint keeps a from pushing b, which every strip reads, out of the nearest cache.
    _tile_stream_loadd(4, a, a_bytes);
    _tile_loadd(6, b, kTileRowBytes);
    _tile_dpbf16ps(0, 4, 6);
    if (kWide) _tile_loadd(7, b + kAmxStepFloats / 2, kTileRowBytes);
    if (kWide) _tile_dpbf16ps(1, 4, 7);
    _tile_stream_loadd(5, a + kTileRows * job.a_pitch, a_bytes);
    _tile_dpbf16ps(2, 5, 6);
    if (kWide) _tile_dpbf16ps(3, 5, 7);
    next_b.fetch(share);
  }
  _tile_stored(0, upper, kBytes);
  if (kWide) _tile_stored(1, upper + kLanes, kBytes);
  _tile_stored(2, lower, kBytes);
  if (kWide) _tile_stored(3, lower + kLanes, kBytes);
}

void multiply_tiles(const TileJob& given) {
  const TileJob job = given;
  Stretch next_b = job.next_b;
  const int64_t share = ceil_div(next_b.length, job.steps * ceil_div(job.rows, kAmxSide));
  for (int row = 0; row < job.rows; row += kAmxSide) {
    job.cols > kLanes ? multiply_strip<true>(job, row, next_b, share)
                      : multiply_strip<false>(job, row, next_b, share);
  }
}

}  // namespace

extern constinit const AmxRoutines kRoutines{.acquire = acquire,
                                             .release = release,
                                             .round_patches = round_patches,
                                             .multiply = multiply_tiles};

}  // namespace doppio::cpu::DOPPIO_ISA
