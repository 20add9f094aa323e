// Depthwise convolution. See strip.cuh.

#include "backends/cuda/conv/epilogue.cuh"
#include "backends/cuda/conv/offers.hpp"
#include "backends/cuda/conv/packing.cuh"
#include "backends/cuda/conv/strip.cuh"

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

struct TapPacker {
  using Packed = float;

  FilterView filter;
  unsigned channels;

  __device__ void operator()(unsigned step, const float* weights, float* packed) const {
    packed[step] = weights[filter.index(step % channels, 0, step / channels)];
  }
};

/// The pixels of a strip, with what their epilogue needs. Making it starts all loads.
template <class T, int kRows, int kCols, bool kGated>
class Results {
 public:
  __device__ Results(const Strips<kRows, kCols>& strips, Origin origin, int channel)
      : output_(strips.output), channel_(channel) {
    DOPPIO_UNROLL
    for (int c = 0; c < kLanes; ++c) biases_[c] = output_.bias_of(channel + c);
    DOPPIO_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      const int row = origin.row + i / kCols, col = origin.col + i % kCols;
      const int rows = strips.rows.out, cols = strips.cols.out;
      pixels_[i] = row < rows && col < cols ? (origin.image * rows + row) * cols + col : kNoPixel;
      if (kGated) gates_[i] = output_.read_vector<Vector>(output_.gate, pixels_[i], channel);
    }
  }

  __device__ void store(int i, float (&sums)[kLanes]) const {
    const Vector result = kGated ? output_.pass<T>(sums, biases_, output_.openings(gates_[i]))
                                 : output_.activate<T>(sums, biases_);
    output_.write_vector(result, pixels_[i], channel_);
  }

 private:
  using Vector = Elements<T, kLanes>;
  static constexpr int kPixels = kRows * kCols;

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
  const auto [image, row, col] = share.origin;

  // All loads come first: a thread has little else to hide their latency behind.
  const Patch<T, reach(kRows, kStride), reach(kCols, kStride)> x(
      strips.source, {image, strips.rows.source(row, 0), strips.cols.source(col, 0)},
      share.channel);
  const Results<T, kRows, kCols, kGated> results(strips, share.origin, share.channel);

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

template <int kStride, int kRows, int kCols>
void offer(const Convolution& conv, Offers& offers) {
  if (!applies(conv, kStride)) return;
  const Sweep rows = conv.window.rows;
  const Sweep cols = conv.window.cols;
  const Grid<kRows, kCols> grid(conv.batch, rows.out, cols.out);
  const int channels = conv.out_channels;
  const int64_t threads = int64_t{grid.count()} * (channels / kLanes);
  if (threads > INT_MAX - kThreads) return;
  const int blocks = ceil_div(threads, kThreads);

  const auto build = [=]<class T>(T) {
    const Launcher launcher(conv.has_gate ? depthwise_convolution<T, kStride, kRows, kCols, true>
                                          : depthwise_convolution<T, kStride, kRows, kCols, false>,
                            blocks, kThreads);
    const auto run = [=](const Launch& launch) {
      const Output output = Output::of(conv, launch);
      const Images x{launch.in<uint16_t>(0), rows.in, cols.in, conv.in_pitch};
      const Images gate{output.gate, rows.out, cols.out, channels};
      launcher(launch, {x,
                        launch.in<float>(1),
                        output,
                        rows,
                        cols,
                        grid,
                        Divider(channels / kLanes),
                        conv.constant_filter,
                        {x, conv.batch, blocks},
                        {gate, conv.batch, blocks}});
    };
    const TapPacker packer{conv.filter, static_cast<unsigned>(channels)};
    return Kernel{.run = run, .packing = packing_by(packer, kTaps * channels)};
  };
  const int instructions =
      150 + 8 * reach(kRows, kStride) * reach(kCols, kStride) + 64 * kRows * kCols;
  // Per scheduler. Even a lone warp takes a few cycles for each instruction.
  const double warps = threads / 32.0 / (4 * conv.processors);
  offers.push_back(
      {{text("depthwise ", kRows, "x", kCols), [=] { return with_element(conv.type, build); }},
       instructions * (warps + 2)});
}

}  // namespace

void offer_depthwise(const Convolution& conv, Offers& offers) {
  offer<1, 1, 1>(conv, offers);
  offer<1, 2, 2>(conv, offers);
  offer<1, 4, 2>(conv, offers);
  offer<1, 7, 1>(conv, offers);
  offer<2, 1, 1>(conv, offers);
  offer<2, 2, 2>(conv, offers);
  offer<2, 4, 1>(conv, offers);
}

}  // namespace doppio::cuda::conv
