// Convolution as an implicit matrix product, for any window over enough channels.
//
// A block keeps one tile of output channels and walks over tiles of pixels. One thread feeds a ring
// of stages, each holding 64 input channels under one tap and the matching slab of the filter, and
// up to three warpgroups multiply. Where tiles are too few to fill the GPU, the blocks of a cluster
// share the sum and add their parts in a fixed order.
//
// A shifted product fetches each pixel once, not once for each tap. It lays the images out as one
// line of places, with their padding between the rows, and has a window at every place. A tap's
// pixels are then those of one patch, a fixed number of places on. The windows that y lacks are
// computed and dropped.
#pragma once

#include "backends/cuda/conv/divider.cuh"
#include "backends/cuda/conv/epilogue.cuh"
#include "backends/cuda/conv/filter.cuh"

namespace doppio::cuda::conv {

inline constexpr int kMaxStages = 12;
/// A shifted product multiplies from one patch while the other arrives.
inline constexpr int kPatches = 2;

/// Pooled products have two halves with the same windows, the second one row of y further down.
/// A thread then holds both rows of a pooling window.
struct Product {
  CUtensorMap x;
  const char* filter;
  Output output;
  Sweep rows, cols;          ///< Of one half.
  Divider by_rows, by_cols;  ///< The windows in an image's column and row.
  Divider by_tap_rows, by_tap_cols;
  int last_down, last_right;  ///< From a window's first tap to its last.
  int windows;                ///< In one half.
  int patch_bytes;            ///< If shifted.
  int tiles;
  int slabs;
  int stages;
  Divider by_splits;
  bool pooled;
  bool constant_filter;
};

template <int kColumns>
struct alignas(kSwizzlePeriod) GemmHeader {
  float biases[kColumns];
  Barrier full[kMaxStages];
  Barrier empty[kMaxStages];
  Barrier patch_full[kPatches];
  Barrier inbox;
};

/// Partial sums travel in parcels: all that a warp holds of 32 channels.
inline constexpr int kParcelColumns = 32;
constexpr int parcel_bytes(int blocks) { return blocks * 16 * kParcelColumns * sizeof(float); }

/// One block's work. Each warpgroup computes `kBlocks` blocks of 64 x kColumns. The grid's axes are
/// the part of the sum, the tile of channels and the first tile of pixels.
template <class T, int kBlocks, int kColumns, bool kShifted>
class GemmBlock {
 public:
  __device__ explicit GemmBlock(const Product& product) : product_(product) {}

  __device__ void run() {
    if (threadIdx.x < product_.stages) {
      header_.full[threadIdx.x].init(1);
      header_.empty[threadIdx.x].init(groups_ * 4);
    }
    if (kShifted && threadIdx.x < kPatches) header_.patch_full[threadIdx.x].init(1);
    if (threadIdx.x == 0) header_.inbox.init(1);
    __syncthreads();
    release_next_kernel();
    if (split()) meet_cluster();
    if (warp_ < groups_ * 4) {
      consume();
    } else if (is_elected()) {
      produce();
    }
  }

 private:
  /// A slab, and where its terms lie under a window.
  struct Slab {
    int number, channel, down, right;
  };
  template <int kWidth>
  using Sums = Accumulator<T, kWidth>[kBlocks];
  template <int kWidth>
  using Destinations = Destination<T, kWidth, kBlocks * kWidth <= kMaxResidualColumns>[kBlocks];
  static constexpr int kParcelBytes = parcel_bytes(kBlocks);
  static constexpr int kWarpParcels = kColumns / kParcelColumns;
  /// A parcel is a sequence of pieces, each four floats from every lane.
  static constexpr int kPieceBytes = 32 * sizeof(float4);
  static constexpr int kSlabBytes = kColumns * kSlabRowBytes;

  __device__ int consumers() const { return groups_ * kGroupThreads; }
  __device__ int tile_rows() const { return groups_ * kBlocks * kBlockRows; }
  __device__ bool pooled() const { return kBlocks == 2 && !kShifted && product_.pooled; }
  __device__ int tile_windows() const { return pooled() ? tile_rows() / 2 : tile_rows(); }
  __device__ bool split() const { return gridDim.x > 1; }
  __device__ int first_row(int warp, int block) const {
    return (block * groups_ + warp / 4) * kBlockRows;
  }
  __device__ ChannelTile channels(int offset = 0) const {
    return {static_cast<int>(blockIdx.y) * kColumns + offset, header_.biases + offset};
  }
  /// The pixel of y for a row of the tile's first half.
  __device__ int pixel(int tile, int row) const {
    int window = tile * tile_windows() + row;
    if (window >= product_.windows) return kNoPixel;
    if (!kShifted) return pooled() ? window / 2 : window;
    const int x = product_.by_cols.peel(window), y = product_.by_rows.peel(window);
    const int width = product_.cols.out, height = product_.rows.out;
    return x < width && y < height ? (window * height + y) * width + x : kNoPixel;
  }

  /// A stage holds a slab of the filter, then its pixels unless those are in a patch.
  __device__ int stage_bytes() const {
    return kSlabBytes + (kShifted ? 0 : tile_rows() * kSlabRowBytes);
  }
  __device__ Shared stage(int slot) const {
    return shared_address(&header_ + 1) + slot * stage_bytes();
  }
  __device__ Shared patch(int index) const {
    return stage(product_.stages) + (kShifted ? index * product_.patch_bytes : 0);
  }

  __device__ Slab locate(int slab) const {
    int plane = slab;
    const int right = product_.by_tap_cols.peel(plane) * product_.cols.dilation;
    const int down = product_.by_tap_rows.peel(plane) * product_.rows.dilation;
    return {slab, plane * kSlabTerms, down, right};
  }
  /// Without dividing, which would take longer than a narrow tile's multiplications.
  __device__ Slab after(Slab slab) const {
    const bool wraps = slab.right == product_.last_right;
    const bool ends = wraps && slab.down == product_.last_down;
    return {slab.number + 1, slab.channel + (ends ? kSlabTerms : 0),
            ends ? 0 : slab.down + (wraps ? product_.rows.dilation : 0),
            wraps ? 0 : slab.right + product_.cols.dilation};
  }
  __device__ bool opens_patch(Slab slab) const {
    return slab.number == first_.number || (slab.down | slab.right) == 0;
  }

  __device__ void fetch_filter(int slot, int slab) {
    const char* source =
        product_.filter + (size_t{blockIdx.y} * product_.slabs + slab) * kSlabBytes;
    header_.full[slot].arrive_expecting(stage_bytes());
    copy_bytes(stage(slot), source, kSlabBytes, header_.full[slot]);
  }
  __device__ void fetch_pixels(int slot, Slab slab, Corner corner) {
    const Shared target = stage(slot) + kSlabBytes;
    copy_im2col(target, product_.x, corner, slab.right, slab.down, header_.full[slot]);
    if (pooled()) {
      copy_im2col(target + tile_windows() * kSlabRowBytes, product_.x, corner, slab.right,
                  slab.down + product_.rows.stride / 2, header_.full[slot]);
    }
  }
  /// The ring of stages is too short for the patch that this replaces to be still in use.
  __device__ void fetch_patch(Corner corner) {
    patches_.advance(kPatches);
    Barrier& full = header_.patch_full[patches_.slot];
    full.arrive_expecting(product_.patch_bytes);
    copy_im2col(patch(patches_.slot), product_.x, corner, 0, 0, full);
  }
  /// Returns where the slab's pixels are, once they and the filter have arrived.
  __device__ Shared await_operands(RingCursor ring, Slab slab) {
    if (kShifted && opens_patch(slab)) {
      patches_.advance(kPatches);
      header_.patch_full[patches_.slot].wait(patches_.parity);
    }
    const int shift = slab.down * product_.by_cols.divisor() + slab.right;
    const Shared pixels =
        kShifted ? patch(patches_.slot) + shift * kSlabRowBytes : stage(ring.slot) + kSlabBytes;
    header_.full[ring.slot].wait(ring.parity);
    return pixels;
  }

  __device__ void produce() {
    const Sweep& rows = product_.rows;
    const Sweep& cols = product_.cols;
    prefetch_map(product_.x);
    // A constant filter starts to arrive while the kernel before this one still runs.
    int started = product_.constant_filter ? min(product_.stages, end_slab_ - first_.number) : 0;
#pragma unroll 1
    for (int slot = 0; slot < started; ++slot) fetch_filter(slot, first_.number + slot);
    if (!product_.constant_filter) wait_for_earlier_kernels();

    RingCursor ring;
    for (int tile = blockIdx.z; tile < product_.tiles; tile += gridDim.z) {
      int image = tile * tile_windows();
      const int col = cols.source(product_.by_cols.peel(image), 0);
      const int row = rows.source(product_.by_rows.peel(image), 0);
#pragma unroll 1
      for (Slab slab = first_; slab.number < end_slab_; slab = after(slab)) {
        if (started > 0) {
          --started;
          wait_for_earlier_kernels();
        } else {
          header_.empty[ring.slot].wait(ring.parity ^ 1);
          fetch_filter(ring.slot, slab.number);
        }
        const Corner corner{slab.channel, col, row, image};
        if (!kShifted) {
          fetch_pixels(ring.slot, slab, corner);
        } else if (opens_patch(slab)) {
          fetch_patch(corner);
        }
        ring.advance(product_.stages);
      }
    }
  }

  __device__ void consume() {
    wait_for_earlier_kernels();
    if (warp_ == 0) {
      stage_biases<kColumns>(product_.output, header_.biases,
                             [&](int i) { return channels().first + i; });
    }
    sync_threads(1, consumers());

    RingCursor ring;
    for (int tile = blockIdx.z; tile < product_.tiles; tile += gridDim.z) {
      Destinations<kColumns> destinations;
      if (!split()) aim(destinations, tile, warp_, channels());
      Sums<kColumns> sums;
      multiply(sums, ring);
      if (split()) {
        scatter(sums);
        return gather();
      }
      store(destinations, sums, channels());
    }
  }

  __device__ void multiply(Sums<kColumns>& sums, RingCursor& ring) {
    const bool signals = threadIdx.x % 32 == 0;
    int previous = 0;
    __builtin_assume(first_.number < end_slab_);
#pragma unroll 1
    for (Slab slab = first_; slab.number < end_slab_; slab = after(slab)) {
      const Matrix filter = slab_at(stage(ring.slot));
      const Matrix tile = slab_at(await_operands(ring, slab));
      begin_products();
      DOPPIO_UNROLL
      for (int step = 0; step < kSlabSteps; ++step) {
        DOPPIO_UNROLL
        for (int block = 0; block < kBlocks; ++block) {
          const Matrix pixels = tile + first_row(warp_, block) * kSlabRowBytes;
          sums[block].multiply(pixels + step * kStepBytes, filter + step * kStepBytes,
                               step > 0 || slab.number > first_.number);
        }
      }
      commit_products();
      await_products<1>();
      if (signals && slab.number > first_.number) header_.empty[previous].arrive();
      previous = ring.slot;
      ring.advance(product_.stages);
    }
    await_products<0>();
    if (signals) header_.empty[previous].arrive();
    DOPPIO_UNROLL
    for (auto& block : sums) block.settle();
  }

  template <class Target>
  __device__ void aim(Target (&destinations)[kBlocks], int tile, int warp, ChannelTile part) const {
    DOPPIO_UNROLL
    for (int block = 0; block < kBlocks; ++block) {
      const int row = first_row(warp, block) + own_row(warp);
      destinations[block].aim(product_.output, part.first, pixel(tile, row), pixel(tile, row + 8));
    }
  }

  template <int kWidth>
  __device__ void store(const Destinations<kWidth>& destinations, const Sums<kWidth>& sums,
                        ChannelTile part) const {
    if (pooled()) {
      DOPPIO_UNROLL
      for (int row = 0; row < 2; ++row) {
        store_pooled(product_.output, part, sums[0], row, sums[kBlocks - 1], row,
                     destinations[0].pixel(row));
      }
    } else {
      DOPPIO_UNROLL
      for (int i = 0; i < kBlocks; ++i) destinations[i].store(product_.output, part, sums[i]);
    }
  }

  /// The blocks of the cluster own the parcels in turn. A block's inbox lies behind all else, and
  /// has a shelf for each of its parcels, with a place for each sender. This is the lane's part.
  __device__ Shared inbox(int shelf, int sender) const {
    return patch(kPatches) + (shelf * gridDim.x + sender) * kParcelBytes +
           threadIdx.x % 32 * sizeof(float4);
  }

  __device__ void scatter(const Sums<kColumns>& sums) const {
    DOPPIO_UNROLL
    for (int parcel = 0; parcel < kWarpParcels; ++parcel) {
      int shelf = warp_ * kWarpParcels + parcel;
      const int owner = product_.by_splits.peel(shelf);
      const Shared target = in_block(owner, inbox(shelf, blockIdx.x));
      const Shared barrier = in_block(owner, header_.inbox.address());
      DOPPIO_UNROLL
      for (int i = 0; i < 4 * kBlocks; ++i) {
        send(target + i * kPieceBytes, sums[i / 4].sums + parcel * 16 + i % 4 * 4, barrier);
      }
    }
  }

  /// Adds up and stores the parcels that this block owns.
  __device__ void gather() {
    int shelves = groups_ * 4 * kWarpParcels - blockIdx.x + gridDim.x - 1;
    product_.by_splits.peel(shelves);
    if (threadIdx.x == 0) header_.inbox.arrive_expecting(shelves * gridDim.x * kParcelBytes);
#pragma unroll 1
    for (int shelf = warp_; shelf < shelves; shelf += groups_ * 4) {
      const int parcel = shelf * gridDim.x + blockIdx.x;
      const ChannelTile part = channels(parcel % kWarpParcels * kParcelColumns);
      Destinations<kParcelColumns> destinations;
      aim(destinations, blockIdx.z, parcel / kWarpParcels, part);
      header_.inbox.wait(0);
      Sums<kParcelColumns> sums = {};
#pragma unroll 2
      for (int sender = 0; sender < gridDim.x; ++sender) {
        DOPPIO_UNROLL
        for (int i = 0; i < 4 * kBlocks; ++i) {
          const auto [x, y, z, w] = read<float4>(inbox(shelf, sender) + i * kPieceBytes);
          float* sum = sums[i / 4].sums + i % 4 * 4;
          sum[0] += x;
          sum[1] += y;
          sum[2] += z;
          sum[3] += w;
        }
      }
      store(destinations, sums, part);
    }
  }

  const Product& product_;
  GemmHeader<kColumns>& header_ = *static_cast<GemmHeader<kColumns>*>(held_shared_memory());
  const int groups_ = blockDim.x / kGroupThreads;
  const int warp_ = warp_index();
  const Slab first_ = locate(product_.slabs * blockIdx.x / gridDim.x);
  const int end_slab_ = product_.slabs * (blockIdx.x + 1) / gridDim.x;
  RingCursor patches_{kPatches - 1, 1};  ///< The latest, which at first is the one before slot 0.
};

/// The warpgroups whose sums fit in a multiprocessor's registers.
constexpr int max_groups(int blocks, int columns) {
  return blocks * columns <= 64 ? 4 : blocks * columns <= 160 ? 3 : 2;
}

template <class T, int kBlocks, int kColumns, bool kShifted>
__global__ void __launch_bounds__(max_groups(kBlocks, kColumns) * kGroupThreads + 32, 1)
    gemm_convolution(const __grid_constant__ Product product) {
  if constexpr (kHopper) GemmBlock<T, kBlocks, kColumns, kShifted>(product).run();
}

}  // namespace doppio::cuda::conv
