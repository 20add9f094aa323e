// The filter gradient of a convolution with few input channels: a small result and a very long sum.
//
// A block walks over tiles of dy, with the patch of x under each, and keeps its part of the result
// in registers. The product's columns are a window's terms. Threads gather them from the patch,
// one by one unless the channels come in eights, so any number of channels will do. A second kernel
// adds up the blocks' results.

#include "backends/cuda/conv/divider.cuh"
#include "backends/cuda/conv/offers.hpp"
#include "backends/cuda/conv/staging.cuh"
#include "backends/cuda/executor.cuh"

namespace doppio::cuda::conv {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;
/// One multiplication takes 16 outputs and 8 terms, and sums over two runs of 8 pixels.
constexpr int kTileOutputs = 16;
constexpr int kTileTerms = 8;
constexpr int kRun = 8;
constexpr int kTermTiles = 5;  // Per warp.
constexpr int kWarpTerms = kTermTiles * kTileTerms;

/// Where x lies in shared memory. Ragged pixels are copied as if each line were one run of
/// elements.
struct PatchLayout {
  Staging staging;
  int pixel_pitch, line_pitch;
  int lead = 0;                       ///< Elements before the first window.
  int col_factor = 1, col_shift = 0;  ///< These turn a column of x into one of `staging`.

  static PatchLayout of(const Convolution& conv, int lines, int span) {
    const Sweep rows = conv.window.rows, cols = conv.window.cols;
    const int channels = conv.in_channels;
    if (channels % 8 == 0 || conv.in_pitch != channels) {
      const Staging pixels({channels, cols.in, rows.in, conv.batch, conv.in_pitch}, channels, lines,
                           span);
      return {pixels, pixels.shared_pitch, span * pixels.shared_pitch};
    }
    const int length = cols.in * channels, width = std::gcd(length, 8);
    const int lead = -cols.pad * channels & (width - 1);
    const Staging pieces({width, length / width, rows.in, conv.batch, width}, width, lines,
                         ceil_div(lead + span * channels, width));
    return {pieces, channels, pieces.span * width,
            lead,   channels, std::countr_zero<unsigned>(width)};
  }
};

/// How the work is cut up. Warps split the terms into `groups`, and the pixels into `slices`. A
/// step sums over two runs of pixels, one above the other.
struct Tiling {
  Sweep rows, cols;
  int lines, span;  ///< Of a tile of dy.
  int tiles, steps;
  int terms;
  int groups, slices;
  Divider by_across, by_down, by_runs, by_channels, by_tap_cols;
  PatchLayout x;
  Staging dy;

  __host__ __device__ int stage_bytes() const { return dy.bytes + x.staging.bytes; }

  /// Where a window's term lies in the patch, for the first window.
  __device__ int offset_of(int term) const {
    const int channel = by_channels.peel(term);
    const int col = by_tap_cols.peel(term);
    return term * rows.dilation * x.line_pitch + col * cols.dilation * x.pixel_pitch + x.lead +
           channel;
  }
};

__device__ inline void load_transposed(uint32_t (&a)[4], Shared row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(row)
               : "memory");
}

__device__ inline void load_transposed(uint32_t (&b)[2], Shared row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(b[0]), "=r"(b[1])
               : "r"(row)
               : "memory");
}

#define DOPPIO_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

template <class T>
__device__ void multiply(float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  if constexpr (std::is_same_v<T, __half>) {
    DOPPIO_MMA("f16");
  } else {
    DOPPIO_MMA("bf16");
  }
}

/// A warp's part of the result. `kEights` says that the input channels are a multiple of 8.
template <class T, int kOutputTiles, bool kEights>
class WarpSums {
 public:
  static constexpr int kCount = kOutputTiles * kTermTiles * 4;

  __device__ explicit WarpSums(const Tiling& tiling)
      : tiling_(tiling),
        slice_(warp_index() / tiling.groups),
        first_term_((blockIdx.y * tiling.groups + warp_index() % tiling.groups) * kWarpTerms) {
    DOPPIO_UNROLL
    for (int n = 0; n < kTermTiles; ++n) {
      const int term = first_term_ + n * kTileTerms;
      offsets_[n] = kEights ? 2 * tiling.offset_of(min(term, tiling.terms - kTileTerms)) +
                                  lane() % 8 * right() + lane() / 8 % 2 * down()
                            : 2 * tiling.offset_of(min(term + lane() / 4, tiling.terms - 1)) +
                                  lane() % 4 * 2 * right();
    }
  }

  __device__ void add(Shared x, Shared dy) {
    constexpr int kPitch = 2 * (kOutputTiles * kTileOutputs | 8);
    dy += (lane() % 8 + lane() / 16 * tiling_.span) * kPitch + lane() / 8 % 2 * 16;
#pragma unroll 1
    for (int step = slice_; step < tiling_.steps; step += tiling_.slices) {
      int pair = step;
      const int col = tiling_.by_runs.peel(pair) * kRun, row = 2 * pair;
      uint32_t b[kTermTiles][2];
      DOPPIO_UNROLL
      for (int n = 0; n < kTermTiles; ++n)
        gather(b[n], x + row * down() + col * right() + offsets_[n]);
      DOPPIO_UNROLL
      for (int m = 0; m < kOutputTiles; ++m) {
        uint32_t a[4];
        load_transposed(a, dy + (row * tiling_.span + col) * kPitch + 2 * m * kTileOutputs);
        DOPPIO_UNROLL
        for (int n = 0; n < kTermTiles; ++n) multiply<T>(sums_[m][n], a, b[n]);
      }
    }
  }

  /// Adds up the slices through `scratch`, into the block's `part`, which is [output][term].
  __device__ void store(float* scratch, float* part, int first_output) const {
    DOPPIO_UNROLL
    for (int i = 0; i < kCount; ++i) {
      scratch[i * kThreads + threadIdx.x] = sums_[i / 4 / kTermTiles][i / 4 % kTermTiles][i % 4];
    }
    __syncthreads();
    const int slice_threads = 32 * tiling_.groups;
#pragma unroll 4
    for (int i = slice_; i < kCount; i += tiling_.slices) {
      float total = 0;
#pragma unroll 1
      for (int at = threadIdx.x & (slice_threads - 1); at < kThreads; at += slice_threads) {
        total += scratch[i * kThreads + at];
      }
      const int m = i / 4 / kTermTiles, n = i / 4 % kTermTiles;
      const int output = first_output + m * kTileOutputs + i % 4 / 2 * 8 + lane() / 4;
      const int term = first_term_ + n * kTileTerms + lane() % 4 * 2 + i % 2;
      if (output < tiling_.dy.whole.channels && term < tiling_.terms) {
        part[output * tiling_.terms + term] = total;
      }
    }
  }

 private:
  __device__ static int lane() { return threadIdx.x % 32; }
  /// The bytes from one window to the next in the patch.
  __device__ int right() const { return 2 * tiling_.cols.stride * tiling_.x.pixel_pitch; }
  __device__ int down() const { return 2 * tiling_.rows.stride * tiling_.x.line_pitch; }

  __device__ void gather(uint32_t (&b)[2], Shared term) const {
    if constexpr (kEights) {
      load_transposed(b, term);
    } else {
      DOPPIO_UNROLL
      for (int run = 0; run < 2; ++run) {
        const Shared at = term + run * down();
        b[run] = read<uint16_t>(at) | uint32_t{read<uint16_t>(at + right())} << 16;
      }
    }
  }

  const Tiling& tiling_;
  int slice_, first_term_;
  int offsets_[kTermTiles];
  float sums_[kOutputTiles][kTermTiles][4] = {};
};

/// One tile is on its way to shared memory while the one before it is multiplied.
template <class T, int kOutputTiles, bool kEights>
__global__ void __launch_bounds__(kThreads, 2)
    thin_filter_gradient(const __grid_constant__ Tiling tiling, const uint16_t* x,
                         const uint16_t* dy, float* parts) {
  if constexpr (kHopper) {
    const auto stage = [&](int index) {
      return shared_address(dynamic_shared_memory()) + index * tiling.stage_bytes();
    };
    const int first_output = blockIdx.z * kOutputTiles * kTileOutputs;
    WarpSums<T, kOutputTiles, kEights> sums(tiling);
    take_turn();
    for (int tile = blockIdx.x, turn = 0;; tile += gridDim.x, ++turn) {
      if (tile < tiling.tiles) {
        int image = tiling.tiles - 1 - tile;
        const int col = tiling.by_across.peel(image) * tiling.span;
        const int row = tiling.by_down.peel(image) * tiling.lines;
        const int left = tiling.cols.source(col, 0) * tiling.x.col_factor >> tiling.x.col_shift;
        tiling.dy.copy(dy, {first_output, col, row, image}, stage(turn % 2));
        tiling.x.staging.copy(x, {0, left, tiling.rows.source(row, 0), image},
                              stage(turn % 2) + tiling.dy.bytes);
      }
      if (turn > 0) sums.add(stage(1 - turn % 2) + tiling.dy.bytes, stage(1 - turn % 2));
      Staging::await();
      if (tile >= tiling.tiles) break;
    }
    sums.store(reinterpret_cast<float*>(dynamic_shared_memory()),
               parts + int64_t{blockIdx.x} * tiling.dy.whole.channels * tiling.terms, first_output);
  }
}

struct Total {
  float value = 0;
  __device__ void merge(const Total& other) { value += other.value; }
};

/// From [output][tap][input] to the filter's own order.
struct StoreTotal {
  float* gradient;
  int inputs, taps;

  __device__ void operator()(int index, const Total& total) const {
    const int term = index % (inputs * taps);
    gradient[index - term + term % inputs * taps + term / inputs] = total.value;
  }
};

/// The largest extent of at most `most` that cuts `whole` into even parts, as a multiple of `unit`.
int even_part(int whole, int most, int unit) {
  return round_up(ceil_div(whole, ceil_div(whole, std::max(most, 1))), unit);
}

Tiling cut(const Convolution& conv, int outputs, int pixels) {
  const Sweep rows = conv.window.rows;
  const Sweep cols = conv.window.cols;
  const int span = even_part(cols.out, 64, kRun);
  const int lines = even_part(rows.out, pixels / span, 2);
  const int across = ceil_div(cols.out, span), down = ceil_div(rows.out, lines);
  const int terms = conv.in_channels * conv.window.taps();
  const int groups = std::min<int>(kWarps, std::bit_ceil<unsigned>(ceil_div(terms, kWarpTerms)));
  const auto reach = [](const Sweep& sweep, int positions) {
    return sweep.source(positions - 1, sweep.size - 1) + sweep.pad + 1;
  };
  return {
      rows,
      cols,
      lines,
      span,
      conv.batch * across * down,
      lines * span / (2 * kRun),
      terms,
      groups,
      kWarps / groups,
      Divider(across),
      Divider(down),
      Divider(span / kRun),
      Divider(conv.in_channels),
      Divider(cols.size),
      PatchLayout::of(conv, reach(rows, lines), reach(cols, span)),
      {{conv.out_channels, cols.out, rows.out, conv.batch, conv.out_pitch}, outputs, lines, span}};
}

template <int kOutputTiles>
void offer_tiles(const Convolution& conv, int pixels, Offers& offers) {
  constexpr int kOutputs = kOutputTiles * kTileOutputs;
  const Tiling tiling = cut(conv, kOutputs, pixels);
  const int shared_bytes =
      std::max<int>(2 * tiling.stage_bytes(),
                    WarpSums<__half, kOutputTiles, true>::kCount * kThreads * sizeof(float));
  if (conv.out_channels <= kOutputs / 2 && kOutputTiles > 1) return;
  if (shared_bytes > kHalfSharedMemory) return;

  dim3 grid(1, ceil_div(tiling.terms, tiling.groups * kWarpTerms),
            ceil_div(conv.out_channels, kOutputs));
  grid.x = std::clamp<int>(2 * conv.processors / (grid.y * grid.z), 1, tiling.tiles);
  const int64_t weights = conv.filter_count();
  const bool eights = conv.in_channels % 8 == 0;

  const auto build = [=]<class T>(T) {
    const Launcher launcher(eights ? thin_filter_gradient<T, kOutputTiles, true>
                                   : thin_filter_gradient<T, kOutputTiles, false>,
                            grid, kThreads, shared_bytes);
    const auto run = [=](const Launch& launch) {
      auto* sums = static_cast<float*>(launch.workspace) + Executor::kScratchBytes / sizeof(float);
      launcher(launch, tiling, launch.in<uint16_t>(0), launch.in<uint16_t>(1), sums);
      Executor{launch.stream, launch.workspace}.reduce<Total>(
          grid.x, weights, true, PartialSums<Total>{reinterpret_cast<Total*>(sums), weights},
          StoreTotal{launch.out<float>(), conv.in_channels, conv.window.taps()});
    };
    return Kernel{run, Executor::kScratchBytes + grid.x * weights * sizeof(float)};
  };
  // Each tile costs a wait for memory, its copies and its multiplications.
  const double tile_cycles = 400 + (tiling.x.staging.pieces + tiling.dy.pieces) / 4.0 +
                             tiling.steps * tiling.groups *
                                 ((eights ? 2 : 4) * kTermTiles + kOutputTiles * (4 + kTermTiles));
  const int rounds = ceil_div(tiling.tiles * grid.y * grid.z, conv.processors);
  offers.push_back({{text("thin ", tiling.lines, "x", tiling.span, "x", kOutputs),
                     [=] { return with_element(conv.type, build); }},
                    rounds * tile_cycles});
}

}  // namespace

void offer_thin_filter_gradient(const Convolution& conv, Offers& offers) {
  constexpr int kMostInputs = 32, kMostWeights = 1 << 16;
  if (conv.in_channels > kMostInputs || conv.filter_count() > kMostWeights || conv.has_bias) return;
  const int plane = conv.window.rows.out * even_part(conv.window.cols.out, 64, kRun);
  for (int pixels = 128; pixels <= 1024 && (pixels == 128 || pixels < 2 * plane); pixels *= 2) {
    offer_tiles<1>(conv, pixels, offers);
    offer_tiles<2>(conv, pixels, offers);
    offer_tiles<4>(conv, pixels, offers);
  }
}

}  // namespace doppio::cuda::conv
