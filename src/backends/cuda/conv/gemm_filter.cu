// The filter gradient as a matrix product whose sum runs over pixels.
//
// The product's rows are output channels, and its columns are slabs: 64 input channels under one
// tap. A block keeps one tile of it, and takes its share of the runs of 64 pixels. The copy engine
// brings a box for each 64 rows or columns, and wgmma reads the boxes transposed. A second kernel
// adds up the blocks' parts in a fixed order. The bias's gradient is a product with ones.

#include <cmath>

#include "backends/cuda/conv/divider.cuh"
#include "backends/cuda/conv/filter.cuh"
#include "backends/cuda/conv/tensor_map.hpp"
#include "backends/cuda/executor.cuh"

namespace doppio::cuda::conv {
namespace {

constexpr int kRunPixels = 64;
constexpr int kBoxBytes = kRunPixels * kSlabRowBytes;
constexpr int kMostStages = 12;

/// The sums of one share of the pixels: a row for each output channel, which ends in the bias's.
struct Parts {
  int outputs, slabs;

  __host__ __device__ int bias_column() const { return slabs * kSlabTerms; }
  __host__ __device__ int64_t row(int part, int output) const {
    return (int64_t{part} * outputs + output) * (bias_column() + 8);
  }
};

struct PixelSum {
  CUtensorMap x, dy;
  float* sums;
  Parts parts;
  Sweep rows, cols;
  Divider by_rows, by_cols, by_tap_rows, by_tap_cols;
  int runs;
  int down, across;  ///< The warpgroups that share a tile.
  int stages;
};

struct alignas(kSwizzlePeriod) Header {
  uint32_t ones[2 * kSwizzlePeriod / sizeof(uint32_t)];
  Barrier full[kMostStages];
  Barrier empty[kMostStages];
};

/// The grid's axes are the tile of slabs, the tile of outputs and the share of the pixels.
template <class T, int kSlabs, bool kBias>
class PixelSumBlock {
 public:
  __device__ explicit PixelSumBlock(const PixelSum& work) : work_(work) {}

  __device__ void run() {
    if (threadIdx.x < work_.stages) {
      header_.full[threadIdx.x].init(1);
      header_.empty[threadIdx.x].init(consumers());
    }
    if constexpr (kBias) {
      for (int i = threadIdx.x; i < std::size(header_.ones); i += blockDim.x) {
        header_.ones[i] = Elements<T, 2>::rounded({1, 1}).pairs[0];
      }
      publish_shared();
    }
    __syncthreads();
    take_turn();
    if (warp_ < consumers()) {
      consume();
    } else if (is_elected()) {
      produce();
    }
  }

 private:
  __device__ int consumers() const { return 4 * work_.down * work_.across; }
  __device__ int tile_slabs() const { return work_.across * kSlabs; }
  __device__ int stage_bytes() const { return (work_.down + tile_slabs()) * kBoxBytes; }
  /// A stage holds the boxes of dy, then those of x.
  __device__ Shared box(int slot, int index) const {
    return shared_address(&header_ + 1) + slot * stage_bytes() + index * kBoxBytes;
  }
  __device__ int first_output(int index) const {
    return (blockIdx.y * work_.down + index) * kBlockRows;
  }
  /// Backwards, since the end of what the kernel before has written is still in the cache.
  __device__ int first_run() const { return work_.runs - 1 - blockIdx.z; }

  /// A tile that overhangs the product repeats the last row or slab.
  __device__ void produce() {
    RingCursor ring;
    for (int run = first_run(); run >= 0; run -= gridDim.z, ring.advance(work_.stages)) {
      int image = run * kRunPixels;
      const int col = work_.cols.source(work_.by_cols.peel(image), 0);
      const int row = work_.rows.source(work_.by_rows.peel(image), 0);
      Barrier& full = header_.full[ring.slot];
      header_.empty[ring.slot].wait(ring.parity ^ 1);
      full.arrive_expecting(stage_bytes());
#pragma unroll 1
      for (int i = 0; i < work_.down; ++i) {
        const int output = min(first_output(i), (work_.parts.outputs - 1) & -kBlockRows);
        copy_box(box(ring.slot, i), work_.dy, {output, run * kRunPixels, 0, 0}, full);
      }
#pragma unroll 1
      for (int i = 0; i < tile_slabs(); ++i) {
        int plane = min(blockIdx.x * tile_slabs() + i, work_.parts.slabs - 1);
        const int right = work_.by_tap_cols.peel(plane) * work_.cols.dilation;
        const int down = work_.by_tap_rows.peel(plane) * work_.rows.dilation;
        copy_im2col(box(ring.slot, work_.down + i), work_.x, {plane * kSlabTerms, col, row, image},
                    right, down, full);
      }
    }
  }

  __device__ void consume() {
    constexpr int kStepBytes = kBoxBytes / kSlabSteps;
    const int down = warp_ / 4 % work_.down, slab = warp_ / 4 / work_.down * kSlabs;
    const Matrix ones = Matrix::across(shared_address(header_.ones), 0);
    Accumulator<T, kSlabs * kSlabTerms> sums;
    Accumulator<T, 8> bias;
    RingCursor ring;
    int previous = -1;
    __builtin_assume(first_run() >= 0);
#pragma unroll 1
    for (int run = first_run(); run >= 0; run -= gridDim.z, ring.advance(work_.stages)) {
      const Matrix dy = Matrix::across(box(ring.slot, down), kBoxBytes);
      const Matrix x = Matrix::across(box(ring.slot, work_.down + slab), kBoxBytes);
      header_.full[ring.slot].wait(ring.parity);
      begin_products();
      DOPPIO_UNROLL
      for (int step = 0; step < kSlabSteps; ++step) {
        const bool add = step > 0 || previous >= 0;
        sums.template multiply<1>(dy + step * kStepBytes, x + step * kStepBytes, add);
        if constexpr (kBias) bias.template multiply<1>(dy + step * kStepBytes, ones, add);
      }
      commit_products();
      await_products<1>();
      if (threadIdx.x % 32 == 0 && previous >= 0) header_.empty[previous].arrive();
      previous = ring.slot;
    }
    await_products<0>();
    sums.settle();
    if constexpr (kBias) bias.settle();

    const int first_slab = blockIdx.x * tile_slabs() + slab;
    DOPPIO_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int output = first_output(down) + own_row(warp_) + 8 * half;
      if (output >= work_.parts.outputs) continue;
      float* row = work_.sums + work_.parts.row(blockIdx.z, output) + threadIdx.x % 4 * 2;
      const auto store = [&](int column, const float* pair) {
        *reinterpret_cast<float2*>(row + column) = {pair[2 * half], pair[2 * half + 1]};
      };
      DOPPIO_UNROLL
      for (int i = 0; i < kSlabs * 8; ++i) {
        if (first_slab + i / 8 < work_.parts.slabs) {
          store(first_slab * kSlabTerms + i * 8, sums.sums + 4 * i);
        }
      }
      if (kBias && first_slab == 0) store(work_.parts.bias_column(), bias.sums);
    }
  }

  const PixelSum& work_;
  Header& header_ = *reinterpret_cast<Header*>(dynamic_shared_memory());
  const int warp_ = warp_index();
};

/// The warpgroups whose sums fit in a multiprocessor's registers.
constexpr int most_groups(int slabs) { return slabs <= 2 ? 4 : 6 - slabs; }

template <class T, int kSlabs, bool kBias>
__global__ void __launch_bounds__(most_groups(kSlabs) * kGroupThreads + 32, 1)
    gemm_filter_gradient(const __grid_constant__ PixelSum work) {
  if constexpr (kHopper) PixelSumBlock<T, kSlabs, kBias>(work).run();
}

struct alignas(16) Four {
  float of[4] = {};
  __device__ void merge(const Four& other) {
    DOPPIO_UNROLL
    for (int i = 0; i < 4; ++i) of[i] += other.of[i];
  }
};

/// Reduces the parts. A column is four input channels under one tap, or an output's bias.
struct AddingParts {
  const float* sums;
  float *filter, *bias;
  Parts parts;
  int inputs, taps, weight_columns;
  Divider by_columns, by_taps;

  __device__ Four operator()(int64_t part, int64_t column) const {
    int output = column;
    int quad = by_columns.peel(output);
    int at = parts.bias_column();
    if (quad < weight_columns) {
      const int tap = by_taps.peel(quad);
      at = (4 * quad / kSlabTerms * taps + tap) * kSlabTerms + 4 * quad % kSlabTerms;
    }
    return *reinterpret_cast<const Four*>(sums + parts.row(part, output) + at);
  }

  __device__ void operator()(int64_t column, const Four& total) const {
    int output = column;
    int quad = by_columns.peel(output);
    if (quad == weight_columns) {
      bias[output] = total.of[0];
      return;
    }
    const int tap = by_taps.peel(quad);
    DOPPIO_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (4 * quad + i < inputs)
        filter[(output * inputs + 4 * quad + i) * taps + tap] = total.of[i];
    }
  }
};

struct Schedule {
  Parts parts;
  int down, across, slabs;  ///< The warpgroups of a block, and the slabs of each.
  int runs;
  dim3 grid;
  int stages;

  int stage_bytes() const { return (down + across * slabs) * kBoxBytes; }
};

template <class T, int kSlabs>
Kernel build(const Convolution& conv, const Schedule& schedule) {
  const Sweep rows = conv.window.rows;
  const Sweep cols = conv.window.cols;
  const Launcher launcher(conv.has_bias ? gemm_filter_gradient<T, kSlabs, true>
                                        : gemm_filter_gradient<T, kSlabs, false>,
                          schedule.grid, schedule.down * schedule.across * kGroupThreads + 32,
                          sizeof(Header) + schedule.stages * schedule.stage_bytes());
  const auto run = [=](const Launch& launch) {
    auto* sums = static_cast<float*>(launch.workspace) + Executor::kScratchBytes / sizeof(float);
    const Pixels x{conv.in_channels, cols.in, rows.in, conv.batch, conv.in_pitch};
    const Pixels dy{conv.out_channels, conv.out_pixels(), 1, 1, conv.out_pitch};
    launcher(launch,
             {im2col_map(launch.inputs[0], x, rows, cols, kRunPixels),
              box_map(launch.inputs[1], dy, {kBlockRows, kRunPixels, 1}, true), sums,
              schedule.parts, rows, cols, Divider(rows.out), Divider(cols.out), Divider(rows.size),
              Divider(cols.size), schedule.runs, schedule.down, schedule.across, schedule.stages});

    const int taps = conv.window.taps(), weight_columns = ceil_div(conv.in_channels, 4) * taps;
    const int columns = weight_columns + int{conv.has_bias};
    const AddingParts adding{
        sums,           launch.out<float>(), conv.has_bias ? launch.out<float>(1) : nullptr,
        schedule.parts, conv.in_channels,    taps,
        weight_columns, Divider(columns),    Divider(taps)};
    Executor{launch.stream, launch.workspace}.reduce<Four>(
        schedule.grid.z, conv.out_channels * columns, true, adding, adding);
  };
  return {run, Executor::kScratchBytes + schedule.parts.row(schedule.grid.z, 0) * sizeof(float)};
}

double estimate_cycles(const Convolution& conv, const Schedule& schedule) {
  const dim3 grid = schedule.grid;
  const int waves = ceil_div(grid.x * grid.y * grid.z, conv.processors);
  const double runs = waves * ceil_div(schedule.runs, grid.z);
  const double step = std::max(32.0 * schedule.slabs, 16 + 16.0 * schedule.slabs);
  const double tensor_cores = kSlabSteps * step * schedule.down * schedule.across;
  const double l2 = schedule.stage_bytes() / 48.0;
  const double dram = 2.0 * conv.out_pixels() * (conv.in_channels + conv.out_channels) / 1700;
  const double parts = schedule.parts.row(grid.z, 0) * sizeof(float) / 800.0;
  return 6000 + std::hypot(runs * tensor_cores, runs * l2, dram) + parts;
}

template <int kSlabs>
void offer_tiles(const Convolution& conv, int down, int across, Offers& offers) {
  const Parts parts{conv.out_channels, ceil_div(conv.in_channels, kSlabTerms) * conv.window.taps()};
  const int blocks = ceil_div(conv.out_channels, kBlockRows);
  if (down * across > most_groups(kSlabs) || down > blocks || across * kSlabs > parts.slabs) return;

  Schedule schedule{parts, down, across, kSlabs, ceil_div(conv.out_pixels(), kRunPixels)};
  schedule.grid = dim3(ceil_div(parts.slabs, across * kSlabs), ceil_div(blocks, down));
  // Small blocks share a multiprocessor, so that one's copies start while the other's are issued.
  const bool paired = down + across * kSlabs <= 3;
  const int resident = conv.processors * (paired ? 2 : 1);
  schedule.grid.z = std::clamp<int>(resident / (schedule.grid.x * schedule.grid.y), 1,
                                    ceil_div(schedule.runs, 4));
  const int room = (paired ? kHalfSharedMemory : kWholeSharedMemory) - sizeof(Header);
  schedule.stages = std::min(kMostStages, room / schedule.stage_bytes());
  if (schedule.stages < 3 || schedule.grid.y > UINT16_MAX) return;

  const auto typed = [=]<class T>(T) { return build<T, kSlabs>(conv, schedule); };
  offers.push_back({{text("gemm ", down, "x64 by ", across, "x", kSlabs * kSlabTerms),
                     [=] { return with_element(conv.type, typed); }},
                    estimate_cycles(conv, schedule)});
}

}  // namespace

void offer_gemm_filter_gradient(const Convolution& conv, Offers& offers) {
  if (conv.in_pitch % 8 != 0 || conv.out_pitch % 8 != 0 || !fits_im2col(conv.window.rows) ||
      !fits_im2col(conv.window.cols)) {
    return;
  }
  for (int down = 1; down <= 4; ++down) {
    for (int across = 1; across <= 3; ++across) {
      if (across == 1) offer_tiles<1>(conv, down, across, offers);
      offer_tiles<2>(conv, down, across, offers);
      offer_tiles<3>(conv, down, across, offers);
      offer_tiles<4>(conv, down, across, offers);
    }
  }
}

}  // namespace doppio::cuda::conv
