// Depthwise convolution, and its data gradient at stride 2. See strip.cuh.

#include "backends/cuda/conv/epilogue.cuh"
#include "backends/cuda/conv/offers.hpp"
#include "backends/cuda/conv/strip.cuh"
#include "backends/cuda/launch.cuh"

namespace doppio::cuda::conv {
namespace {

using namespace strip;

constexpr int kThreads = 128;

template <int kRows, int kCols>
struct Strips {
  Images source;
  const float* filter;  ///< [tap][channel]
  Output output;
  Sweep rows, cols;
  Grid<kRows, kCols> grid;
  Divider by_vectors;
  bool constant_filter;
  Lookahead of_source, of_gate;
};

/// A thread's strip and weights. Once it is made, the thread may read and write.
struct Share {
  Origin origin;
  int channel;
  bool exists;
  alignas(16) float weights[kTaps][kLanes];

  template <int kRows, int kCols>
  __device__ explicit Share(const Strips<kRows, kCols>& strips) {
    release_next_kernel();
    int index = blockIdx.x * kThreads + threadIdx.x;
    channel = strips.by_vectors.peel(index) * kLanes;
    origin = strips.grid[index];
    exists = index < strips.grid.count();
    if (!strips.constant_filter) wait_for_earlier_kernels();
    DOPPIO_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      reinterpret_cast<float4&>(weights[tap]) =
          *reinterpret_cast<const float4*>(strips.filter + tap * strips.output.channels + channel);
    }
    wait_for_earlier_kernels();
    if (threadIdx.x > 0) return;
    strips.of_source.pass(blockIdx.x);
    strips.of_gate.pass(blockIdx.x);
  }

  template <class Vector>
  __device__ void add(float (&sums)[kLanes], const Vector& values, int tap) const {
    DOPPIO_UNROLL
    for (int c = 0; c < kLanes; ++c) sums[c] += values[c] * weights[tap][c];
  }
};

__global__ void pack_taps(const float* weights, float* packed, FilterView filter, int channels) {
  wait_for_earlier_kernels();
  const int channel = blockIdx.x * blockDim.x + threadIdx.x;
  if (channel >= channels) return;
  packed[blockIdx.y * channels + channel] = weights[filter.index(channel, 0, blockIdx.y)];
  publish_filter();
}

/// The pixels of a strip, with what their epilogue needs. Making it starts all loads.
template <class T, int kPixels, bool kGated>
class Results {
 public:
  /// `pixel_of(i)` may give kNoPixel.
  template <class PixelOf>
  __device__ Results(const Output& output, int channel, PixelOf pixel_of)
      : output_(output), channel_(channel) {
    DOPPIO_UNROLL
    for (int c = 0; c < kLanes; ++c) biases_[c] = output.bias_of(channel + c);
    DOPPIO_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      pixels_[i] = pixel_of(i);
      if (kGated) gates_[i] = output.read_vector<Vector>(output.gate, pixels_[i], channel);
    }
  }

  __device__ void store(int i, float (&sums)[kLanes]) const {
    const Vector result = kGated ? output_.pass<T>(sums, biases_, output_.openings(gates_[i]))
                                 : output_.activate<T>(sums, biases_);
    output_.write_vector(result, pixels_[i], channel_);
  }

 private:
  using Vector = Elements<T, kLanes>;

  const Output& output_;
  int channel_;
  int pixels_[kPixels];
  alignas(16) float biases_[kLanes];
  Vector gates_[kPixels];
};

template <class T, int kStride, int kRows, int kCols, bool kGated>
__global__ void __launch_bounds__(kThreads)
    depthwise_convolution(const Strips<kRows, kCols> strips) {
  const Share share(strips);
  if (!share.exists) return;
  const int image = share.origin.image, row = share.origin.row, col = share.origin.col;
  const Sweep& rows = strips.rows;
  const Sweep& cols = strips.cols;

  // All loads come first: a thread has little else to hide their latency behind.
  const Patch<T, reach(kRows, kStride), reach(kCols, kStride)> x(
      strips.source, {image, rows.source(row, 0), cols.source(col, 0)}, share.channel);
  const Results<T, kRows * kCols, kGated> results(strips.output, share.channel, [&](int i) {
    const int line = row + i / kCols, column = col + i % kCols;
    return line < rows.out && column < cols.out ? (image * rows.out + line) * cols.out + column
                                                : kNoPixel;
  });

  DOPPIO_UNROLL
  for (int i = 0; i < kRows * kCols; ++i) {
    const int down = i / kCols;
    const int right = i % kCols;
    float sums[kLanes] = {};
    DOPPIO_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      share.add(sums, x.at[down * kStride + tap / kSize][right * kStride + tap % kSize], tap);
    }
    results.store(i, sums);
  }
}

/// The strips are of the padded dx. They start on even indices, so that it is known at compile time
/// which taps reach each pixel.
template <class T, int kRows, int kCols, bool kGated>
__global__ void __launch_bounds__(kThreads)
    strided_depthwise_gradient(const Strips<kRows, kCols> strips) {
  const Share share(strips);
  if (!share.exists) return;
  const int image = share.origin.image, top = share.origin.row, left = share.origin.col;
  const Patch<T, kRows / 2 + 1, kCols / 2 + 1> dy(strips.source, {image, top / 2 - 1, left / 2 - 1},
                                                  share.channel);
  const Results<T, kRows * kCols, kGated> results(strips.output, share.channel, [&](int i) {
    const int row = top + i / kCols - strips.rows.pad, col = left + i % kCols - strips.cols.pad;
    const bool inside = strips.rows.inside(row) && strips.cols.inside(col);
    return inside ? (image * strips.rows.in + row) * strips.cols.in + col : kNoPixel;
  });
  DOPPIO_UNROLL
  for (int i = 0; i < kRows * kCols; ++i) {
    float sums[kLanes] = {};
    DOPPIO_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      const int down = i / kCols + 2 - tap / kSize;
      const int right = i % kCols + 2 - tap % kSize;
      if (down % 2 == 0 && right % 2 == 0) share.add(sums, dy.at[down / 2][right / 2], tap);
    }
    results.store(i, sums);
  }
}

/// `kernel_for` gives the kernel for an element type. It reads images like `source`, and writes
/// those that `conv` calls y, of `out_pixels` each.
template <int kRows, int kCols, class KernelFor>
void offer(const Convolution& conv, Images source, int out_pixels, Grid<kRows, kCols> grid,
           int instructions, KernelFor kernel_for, Offers& offers) {
  const int channels = conv.out_channels;
  const int64_t threads = int64_t{grid.count()} * (channels / kLanes);
  if (threads > INT_MAX - kThreads) return;
  const int blocks = ceil_div(threads, kThreads);

  const auto build = [=](auto element) {
    const Launcher launcher(kernel_for(element), blocks, kThreads);
    const Launcher packer(pack_taps, dim3(ceil_div(channels, kThreads), kTaps), kThreads);
    const auto run = [=](const Launch& launch) {
      const Output output = Output::of(conv, launch);
      const Images x{launch.in<uint16_t>(0), source.rows, source.cols, source.pitch};
      const Images gate{output.gate, 1, out_pixels, channels};
      launcher(launch, {x,
                        launch.in<float>(1),
                        output,
                        conv.window.rows,
                        conv.window.cols,
                        grid,
                        Divider(channels / kLanes),
                        conv.constant_filter,
                        {x, conv.batch, blocks},
                        {gate, conv.batch, blocks}});
    };
    const auto pack = [=](const Launch& launch) {
      packer(launch, launch.in<float>(0), launch.out<float>(), conv.filter, channels);
    };
    return Kernel{.run = run, .packing = {{1, sizeof(float) * kTaps * channels, pack}}};
  };
  // Per scheduler. Even a lone warp takes a few cycles for each instruction.
  const double warps = threads / 32.0 / (4 * conv.processors);
  offers.push_back(
      {{text("depthwise ", kRows, "x", kCols), [=] { return with_element(conv.type, build); }},
       instructions * (warps + 2)});
}

template <int kStride, int kRows, int kCols>
void offer_forward(const Convolution& conv, Offers& offers) {
  if (!applies(conv, kStride)) return;
  const Sweep rows = conv.window.rows;
  const Sweep cols = conv.window.cols;
  const int loads = reach(kRows, kStride) * reach(kCols, kStride);
  offer(
      conv, {nullptr, rows.in, cols.in, conv.in_pitch}, rows.out * cols.out,
      Grid<kRows, kCols>(conv.batch, rows.out, cols.out), 150 + 8 * loads + 64 * kRows * kCols,
      [gated = conv.has_gate]<class T>(T) {
        return gated ? depthwise_convolution<T, kStride, kRows, kCols, true>
                     : depthwise_convolution<T, kStride, kRows, kCols, false>;
      },
      offers);
}

template <int kRows, int kCols>
void offer_backward(Convolution conv, Offers& offers) {
  if (!applies(conv, 2)) return;
  const Sweep rows = conv.window.rows;
  const Sweep cols = conv.window.cols;
  const Images dy{nullptr, rows.out, cols.out, std::exchange(conv.out_pitch, conv.in_pitch)};
  offer(
      conv, dy, rows.in * cols.in,
      Grid<kRows, kCols>(conv.batch, rows.in + rows.pad, cols.in + cols.pad),
      150 + 28 * kRows * kCols,
      [gated = conv.has_gate]<class T>(T) {
        return gated ? strided_depthwise_gradient<T, kRows, kCols, true>
                     : strided_depthwise_gradient<T, kRows, kCols, false>;
      },
      offers);
}

}  // namespace

void offer_depthwise(const Convolution& conv, Offers& offers) {
  offer_forward<1, 1, 1>(conv, offers);
  offer_forward<1, 2, 2>(conv, offers);
  offer_forward<1, 4, 2>(conv, offers);
  offer_forward<1, 7, 1>(conv, offers);
  offer_forward<2, 1, 1>(conv, offers);
  offer_forward<2, 2, 2>(conv, offers);
  offer_forward<2, 4, 1>(conv, offers);
}

void offer_strided_depthwise_gradient(const Convolution& conv, Offers& offers) {
  offer_backward<4, 2>(conv, offers);
  offer_backward<4, 4>(conv, offers);
  offer_backward<8, 2>(conv, offers);
}

}  // namespace doppio::cuda::conv
