// The filter gradient of a convolution with few input channels: a small result and a very long sum.
//
// A block walks over tiles of dy, with the patch of x under each, and keeps its part of the result
// in registers. The product's columns are a window's terms, which threads gather from the patch one
// by one, so any number of channels will do. A second kernel adds up the blocks' results.

#include "backends/cuda/conv/divider.cuh"
#include "backends/cuda/conv/hopper.cuh"
#include "backends/cuda/conv/offers.hpp"
#include "backends/cuda/executor.cuh"

namespace doppio::cuda::conv {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;
/// One multiplication takes 16 outputs and 8 terms, and sums over two runs of 8 pixels.
constexpr int kTileOutputs = 16;
constexpr int kTileTerms = 8;
constexpr int kRun = 8;
constexpr int kMostTermTiles = 5;

/// How rectangles of one tensor's pixels are copied to shared memory.
struct Staging {
  int rows, cols, channels, pitch;  ///< Of the tensor.
  int width;                        ///< Of a piece, in elements: 8 where they are aligned, else 1.
  int shared_pitch;
  int span;  ///< The rectangle's width.
  int pieces;
  int bytes;
  Divider by_pieces, by_span;

  /// Takes `taken` channels of `lines` x `span` pixels.
  Staging(int rows, int cols, int channels, int pitch, int taken, int lines, int span)
      : rows(rows),
        cols(cols),
        channels(channels),
        pitch(pitch),
        width(channels % 8 == 0 ? 8 : 1),
        // An odd number of 16-byte pieces spreads neighbouring pixels over all the banks.
        shared_pitch(taken % 8 == 0 ? taken | 8 : taken),
        span(span),
        pieces(lines * span * taken / width),
        bytes(round_up(2 * lines * span * shared_pitch, 16)),
        by_pieces(taken / width),
        by_span(span) {}

  struct Origin {
    int image, row, col, channel;
  };
  struct Piece {
    const uint16_t* from;  ///< Null for zeros.
    int to;
  };

  __device__ Piece find(const uint16_t* data, Origin origin, int index) const {
    const int offset = by_pieces.peel(index) * width;
    const int to = index * shared_pitch + offset;
    const int col = origin.col + by_span.peel(index);
    const int row = origin.row + index;
    const int channel = origin.channel + offset;
    if (row < 0 || row >= rows || col < 0 || col >= cols || channel >= channels)
      return {nullptr, to};
    return {data + int64_t{(origin.image * rows + row) * cols + col} * pitch + channel, to};
  }

  /// The copy is complete after `cp.async.wait_all`.
  __device__ void copy(const uint16_t* data, Origin origin, uint16_t* shared) const {
    if (width == 1) return copy_elements(data, origin, shared);
    for (int index = threadIdx.x; index < pieces; index += kThreads) {
      const auto [from, to] = find(data, origin, index);
      asm volatile(
          "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared + to)),
          "l"(from != nullptr ? from : data), "r"(from != nullptr ? 16 : 0)
          : "memory");
    }
  }

  __device__ void copy_elements(const uint16_t* data, Origin origin, uint16_t* shared) const {
    constexpr int kInFlight = 8;
    for (int first = threadIdx.x; first < pieces; first += kInFlight * kThreads) {
      uint16_t values[kInFlight];
      int places[kInFlight];
      DOPPIO_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const auto [from, to] = find(data, origin, min(first + i * kThreads, pieces - 1));
        values[i] = from != nullptr ? *from : 0;
        places[i] = to;
      }
      DOPPIO_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kThreads < pieces) shared[places[i]] = values[i];
      }
    }
  }
};

/// How the work is cut up. Warps split the terms into `groups`, and the pixels among the rest.
struct Tiling {
  Sweep rows, cols;
  int lines, span;  ///< Of a tile of dy.
  int tiles;
  int terms;
  int groups;
  int term_tiles;  ///< Per warp.
  Divider by_across, by_down, by_runs, by_channels, by_tap_cols;
  Staging x, dy;

  __host__ __device__ int slices() const { return kWarps / groups; }

  /// Where a window's term lies in the patch, from the window's first.
  __device__ int offset_of(int term) const {
    const int channel = by_channels.peel(term);
    const int col = by_tap_cols.peel(term);
    return (term * rows.dilation * x.span + col * cols.dilation) * x.shared_pitch + channel;
  }
  /// Where the first window of a run lies in the patch.
  __device__ int start_of(int run) const {
    const int col = by_runs.peel(run) * kRun;
    return (run * rows.stride * x.span + col * cols.stride) * x.shared_pitch;
  }
};

__device__ inline void load_transposed(uint32_t (&a)[4], const uint16_t* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(shared_address(row))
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

/// A warp's part of the result.
template <class T, int kOutputTiles>
class WarpSums {
 public:
  __device__ explicit WarpSums(const Tiling& tiling)
      : tiling_(tiling),
        slice_(warp_index() / tiling.groups),
        first_term_((blockIdx.y * tiling.groups + warp_index() % tiling.groups) *
                    tiling.term_tiles * kTileTerms) {
    DOPPIO_UNROLL
    for (int n = 0; n < kMostTermTiles; ++n) {
      const int term = min(first_term_ + n * kTileTerms + lane() / 4, tiling.terms - 1);
      offsets_[n] = tiling.offset_of(term) + lane() % 4 * 2 * step();
    }
  }

  __device__ void add(const uint16_t* x, const uint16_t* dy) {
    constexpr int kPitch = kOutputTiles * kTileOutputs | 8;
    dy += (lane() % 8 + lane() / 16 * 8) * kPitch + lane() / 8 % 2 * 8;
    const int runs = tiling_.lines * tiling_.span / kRun;
    for (int run = 2 * slice_; run < runs; run += 2 * tiling_.slices()) {
      uint32_t a[kOutputTiles][4];
      DOPPIO_UNROLL
      for (int m = 0; m < kOutputTiles; ++m) {
        load_transposed(a[m], dy + run * kRun * kPitch + m * kTileOutputs);
      }
      const uint16_t* first = x + tiling_.start_of(run);
      const uint16_t* second = x + tiling_.start_of(run + 1);
      DOPPIO_UNROLL
      for (int n = 0; n < kMostTermTiles; ++n) {
        if (n >= tiling_.term_tiles) break;
        const uint32_t b[2] = {pair_at(first + offsets_[n]), pair_at(second + offsets_[n])};
        DOPPIO_UNROLL
        for (int m = 0; m < kOutputTiles; ++m) multiply<T>(sums_[m][n], a[m], b);
      }
    }
  }

  /// `parts` is [part][output][term].
  __device__ void store(float* parts, int first_output) const {
    const int outputs = tiling_.dy.channels;
    parts += int64_t{blockIdx.x * tiling_.slices() + slice_} * outputs * tiling_.terms;
    DOPPIO_UNROLL
    for (int i = 0; i < kOutputTiles * kMostTermTiles * 4; ++i) {
      const int m = i / 4 / kMostTermTiles, n = i / 4 % kMostTermTiles;
      const int output = first_output + m * kTileOutputs + i % 4 / 2 * 8 + lane() / 4;
      const int term = first_term_ + n * kTileTerms + lane() % 4 * 2 + i % 2;
      if (n < tiling_.term_tiles && output < outputs && term < tiling_.terms) {
        parts[output * tiling_.terms + term] = sums_[m][n][i % 4];
      }
    }
  }

 private:
  __device__ static int lane() { return threadIdx.x % 32; }
  /// From one window to the next in the patch.
  __device__ int step() const { return tiling_.cols.stride * tiling_.x.shared_pitch; }
  __device__ uint32_t pair_at(const uint16_t* term) const {
    return term[0] | uint32_t{term[step()]} << 16;
  }

  const Tiling& tiling_;
  int slice_, first_term_;
  int offsets_[kMostTermTiles];
  float sums_[kOutputTiles][kMostTermTiles][4] = {};
};

constexpr int blocks_per_processor(int output_tiles) {
  return output_tiles == 4 ? 2 : 5 - output_tiles;
}

template <class T, int kOutputTiles>
__global__ void __launch_bounds__(kThreads, blocks_per_processor(kOutputTiles))
    thin_filter_gradient(const __grid_constant__ Tiling tiling, const uint16_t* x,
                         const uint16_t* dy, float* parts) {
  if constexpr (kHopper) {
    auto* shared_dy = reinterpret_cast<uint16_t*>(dynamic_shared_memory());
    uint16_t* shared_x = shared_dy + tiling.dy.bytes / 2;
    const int first_output = blockIdx.z * kOutputTiles * kTileOutputs;
    WarpSums<T, kOutputTiles> sums(tiling);
    take_turn();
    for (int tile = blockIdx.x; tile < tiling.tiles; tile += gridDim.x) {
      int image = tile;
      const int col = tiling.by_across.peel(image) * tiling.span;
      const int row = tiling.by_down.peel(image) * tiling.lines;
      tiling.dy.copy(dy, {image, row, col, first_output}, shared_dy);
      tiling.x.copy(x, {image, tiling.rows.source(row, 0), tiling.cols.source(col, 0), 0},
                    shared_x);
      asm volatile("cp.async.wait_all;" ::: "memory");
      __syncthreads();
      sums.add(shared_x, shared_dy);
      __syncthreads();
    }
    sums.store(parts, first_output);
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
  const int all_tiles = ceil_div(terms, kTileTerms);
  const int groups =
      std::min<int>(kWarps, std::bit_ceil<unsigned>(ceil_div(all_tiles, kMostTermTiles)));
  const auto reach = [](const Sweep& sweep, int positions) {
    return sweep.source(positions - 1, sweep.size - 1) + sweep.pad + 1;
  };
  return {rows,
          cols,
          lines,
          span,
          conv.batch * across * down,
          terms,
          groups,
          even_part(ceil_div(all_tiles, groups), kMostTermTiles, 1),
          Divider(across),
          Divider(down),
          Divider(span / kRun),
          Divider(conv.in_channels),
          Divider(cols.size),
          {rows.in, cols.in, conv.in_channels, conv.in_pitch, conv.in_channels, reach(rows, lines),
           reach(cols, span)},
          {rows.out, cols.out, conv.out_channels, conv.out_pitch, outputs, lines, span}};
}

template <int kOutputTiles>
void offer_tiles(const Convolution& conv, int pixels, Offers& offers) {
  constexpr int kOutputs = kOutputTiles * kTileOutputs;
  const Tiling tiling = cut(conv, kOutputs, pixels);
  const int shared_bytes = tiling.x.bytes + tiling.dy.bytes;
  if (conv.out_channels <= kOutputs / 2 && kOutputTiles > 1) return;
  if (shared_bytes > kHalfSharedMemory) return;

  dim3 grid(1, ceil_div(tiling.terms, tiling.groups * tiling.term_tiles * kTileTerms),
            ceil_div(conv.out_channels, kOutputs));
  const int resident = conv.processors * std::min(blocks_per_processor(kOutputTiles),
                                                  kWholeSharedMemory / (shared_bytes + 1024));
  grid.x = std::clamp<int>(resident / (grid.y * grid.z), 1, tiling.tiles);
  const int64_t parts = grid.x * tiling.slices(), weights = conv.filter_count();

  const auto build = [=]<class T>(T) {
    const Launcher launcher(thin_filter_gradient<T, kOutputTiles>, grid, kThreads, shared_bytes);
    const auto run = [=](const Launch& launch) {
      auto* sums = static_cast<float*>(launch.workspace) + Executor::kScratchBytes / sizeof(float);
      launcher(launch, tiling, launch.in<uint16_t>(0), launch.in<uint16_t>(1), sums);
      Executor{launch.stream, launch.workspace}.reduce<Total>(
          parts, weights, true, PartialSums<Total>{reinterpret_cast<Total*>(sums), weights},
          StoreTotal{launch.out<float>(), conv.in_channels, conv.window.taps()});
    };
    return Kernel{run, Executor::kScratchBytes + parts * weights * sizeof(float)};
  };
  // Each tile costs a wait for memory, its copies and its multiplications.
  const int steps = tiling.lines * tiling.span / (2 * kRun) * tiling.groups;
  const double tile_cycles =
      400 + (tiling.x.pieces + tiling.dy.pieces) / 4.0 +
      steps * (4.0 * tiling.term_tiles + kOutputTiles * (4 + tiling.term_tiles));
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
  for (int pixels = 256; pixels <= 1024 && (pixels == 256 || pixels < 2 * plane); pixels *= 2) {
    offer_tiles<1>(conv, pixels, offers);
    offer_tiles<2>(conv, pixels, offers);
    offer_tiles<4>(conv, pixels, offers);
  }
}

}  // namespace doppio::cuda::conv
