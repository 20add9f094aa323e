// Stride-1 convolution from patches of whole pixels, for filters that fit in shared memory.
//
// A cell is a pixel of y. Eight neighbouring pixels of a patch are eight rows of a wgmma operand,
// so a tap is only an offset to the operand's address, and x is not read once per tap.

#include "backends/cuda/conv/patch.cuh"
#include "backends/cuda/conv/tensor_map.hpp"

namespace doppio::cuda::conv {
namespace {

/// A patch consists of planes, each with `kWidth` of the input channels.
template <int kWidth, int kTileColumns>
struct Halo {
  static constexpr int kColumns = kTileColumns;
  static constexpr int kMaxGroups = kColumns == 32 ? 8 : kColumns == 64 ? 6 : 4;
  static constexpr int kPixelBytes = 2 * kWidth;

  Sweep rows, cols;
  int planes;
  int plane_bytes;
  int line_bytes;  ///< Of one row of pixels in a plane.
  bool pooled;
  bool unrolled;  ///< The window is a plain 3x3, and every plane starts a slab of the filter.

  __device__ int channel(int position) const { return blockIdx.x * kColumns + position; }

  __device__ void copy(Shared target, const CUtensorMap& x, Cell cell, Barrier& done) const {
#pragma unroll 1
    for (int plane = 0; plane < planes; ++plane) {
      copy_box(target + plane * plane_bytes, x,
               {plane * kWidth, cell.col - cols.pad, cell.row - rows.pad, cell.image}, done);
    }
  }

  template <class T>
  __device__ void multiply(Accumulator<T, kColumns>& sums, Shared patch, Matrix filter, int row,
                           int col) const {
    const Matrix block =
        Matrix::at(patch + row * line_bytes + col * kPixelBytes, kPixelBytes, line_bytes);
    __builtin_assume(planes > 0);
    __builtin_assume(rows.size > 0);
    __builtin_assume(cols.size > 0);
    // Stepping through a window costs more than a narrow multiplication, so 3x3 is unrolled.
    if (unrolled) {
#pragma unroll 1
      for (int plane = 0; plane < planes; ++plane) {
        const Matrix pixels = block + plane * plane_bytes;
        const Matrix weights = filter + plane * 9 * kColumns * kPixelBytes;
        begin_products();
        DOPPIO_UNROLL
        for (int tap = 0; tap < 9; ++tap) {
          multiply_tap(sums, pixels + tap / 3 * line_bytes + tap % 3 * kPixelBytes, weights, tap,
                       plane > 0 || tap > 0);
        }
        commit_products();
      }
    } else {
      unsigned tap = 0;
#pragma unroll 1
      for (int plane = 0; plane < planes; ++plane) {
#pragma unroll 1
        for (int down = 0; down < rows.size; ++down) {
          const Matrix line = block + (plane * plane_bytes + down * rows.dilation * line_bytes);
#pragma unroll 1
          for (int right = 0; right < cols.size; ++right, ++tap) {
            begin_products();
            multiply_tap(sums, line + right * cols.dilation * kPixelBytes, filter, tap, tap > 0);
            commit_products();
          }
        }
      }
    }
    await_products<0>();
  }

  /// `tap` counts on from the start of a slab at `filter`.
  template <class T>
  __device__ static void multiply_tap(Accumulator<T, kColumns>& sums, Matrix pixels, Matrix filter,
                                      unsigned tap, bool add) {
    constexpr int kSlabTaps = kSlabTerms / kWidth;
    const Matrix weights =
        filter + tap / kSlabTaps * kColumns * kSlabRowBytes + tap % kSlabTaps * kPixelBytes;
    DOPPIO_UNROLL
    for (int bytes = 0; bytes < kPixelBytes; bytes += kStepBytes) {
      sums.multiply(pixels + bytes, weights + bytes, add || bytes > 0);
    }
  }

  template <class T>
  __device__ Destination<T, kColumns> aim(const Output& output, Cell cell) const {
    const int line = cell.image * rows.out + cell.row;
    const int pixel =
        pooled ? (line >> 1) * (cols.out >> 1) + (cell.col >> 1) : line * cols.out + cell.col;
    const auto inside = [&](int row) { return row < rows.out && cell.col < cols.out; };
    Destination<T, kColumns> destination;
    destination.aim(output, channel(0), inside(cell.row) ? pixel : kNoPixel,
                    inside(cell.row + 1) ? pixel + cols.out : kNoPixel);
    return destination;
  }

  template <class T>
  __device__ void store(const Output& output, const float* biases,
                        const Accumulator<T, kColumns>& sums,
                        const Destination<T, kColumns>& destination) const {
    const ChannelTile tile{channel(0), biases};
    if (pooled) return store_pooled(output, tile, sums, 0, sums, 1, destination.pixel(0));
    destination.store(output, tile, sums);
  }
};

/// A pointwise convolution does not care for the shape of its images: one that is a block wide
/// leaves no block partly empty.
Convolution flattened(Convolution conv) {
  const int pixels = conv.out_pixels();
  if (conv.window.is_pointwise() && !conv.pooled && pixels % kBlockSide == 0) {
    conv.batch = 1;
    conv.window.rows = {pixels / kBlockSide, pixels / kBlockSide};
    conv.window.cols = {kBlockSide, kBlockSide};
  }
  return conv;
}

template <int kWidth, int kColumns>
void offer_tiles(const Convolution& conv, Offers& offers) {
  using Method = Halo<kWidth, kColumns>;
  if (!suits_channels(kColumns, conv)) return;
  const Sweep rows = conv.window.rows;
  const Sweep cols = conv.window.cols;
  const TapOrder order(conv, kWidth);
  const bool unrolled = rows.size == 3 && cols.size == 3 && rows.dilation * cols.dilation == 1 &&
                        (order.planes() == 1 || kWidth == kSlabTerms);
  const int steps = order.planes() * order.taps * Method::kPixelBytes / kStepBytes;
  for (const Extent tile : kTiles) {
    const Extent patch{tile.rows + (rows.size - 1) * rows.dilation,
                       tile.cols + (cols.size - 1) * cols.dilation};
    if (std::max(patch.rows, patch.cols) > kMaxBoxSide) continue;
    const int line_bytes = patch.cols * Method::kPixelBytes;
    const int plane_bytes = round_up(patch.rows * line_bytes, kSwizzlePeriod);
    const Method method{rows, cols, order.planes(), plane_bytes, line_bytes, conv.pooled, unrolled};
    const auto describe = [=](const Launch& launch) {
      const Pixels x{conv.in_channels, cols.in, rows.in, conv.batch, conv.in_pitch};
      return box_map(launch.inputs[0], x, {kWidth, patch.cols, patch.rows}, true);
    };
    for (const PatchSchedule& schedule :
         patch_schedules(conv, conv.batch, {rows.out, cols.out}, tile, order.shape(kColumns),
                         method.planes * patch.rows * line_bytes, method.planes * plane_bytes,
                         Method::kMaxGroups)) {
      offers.push_back({{schedule.name("halo"),
                         [=] { return build_patches(conv, schedule, method, order, describe); }},
                        estimate_cycles(conv, schedule.workload(steps, !unrolled))});
    }
  }
}

template <int kWidth>
void offer_widths(const Convolution& conv, Offers& offers) {
  offer_tiles<kWidth, 32>(conv, offers);
  offer_tiles<kWidth, 64>(conv, offers);
  offer_tiles<kWidth, 96>(conv, offers);
  offer_tiles<kWidth, 128>(conv, offers);
}

}  // namespace

void offer_halo(const Convolution& conv, Offers& offers) {
  if (conv.in_pitch % 8 != 0 || conv.window.rows.stride != 1 || conv.window.cols.stride != 1)
    return;
  const Convolution flat = flattened(conv);
  if (conv.in_channels <= 16) return offer_widths<16>(flat, offers);
  // Planes of 32 channels, unless those of 64 need no more padding.
  if (ceil_div(conv.in_channels, 32) % 2 == 1) return offer_widths<32>(flat, offers);
  offer_widths<64>(flat, offers);
}

}  // namespace doppio::cuda::conv
