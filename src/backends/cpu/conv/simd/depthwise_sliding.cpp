#include "backends/cpu/conv/simd/vector.hpp"

// The usual depthwise windows, 2, 3 or 5 taps wide. A run of outputs stays in registers, and each
// input under it is loaded once for all of its taps. Nothing is ever partial: the last run of a
// line overlaps the one before it, and so does the last vector of channels.
namespace doppio::cpu::DOPPIO_ISA {
namespace {

constexpr int kShortestRun = 3, kMostSums = 10;

/// The outputs of a line that read the same inputs: all of them, but for a dilation.
struct Phase {
  DepthwiseJob job;  ///< As if there were no other outputs or inputs.
  int64_t in_start;
  Epilogue epilogue;
  int64_t residual_pitch;
  float* y;
};

/// Adds one input line's share to the outputs from `first` on, for the channels from `c` on.
template <int kSize, int kStride, int kRun>
DOPPIO_INLINE void slide(const Phase& phase, const DepthwiseJob::Line& line, int first, int c,
                         Vector (&sums)[kRun]) {
  const DepthwiseJob& job = phase.job;
  constexpr int kInputs = (kRun - 1) * kStride + kSize;
  Vector weights[kSize];
  const float* filter = job.filter + line.tap * job.filter_pitch + c;
  DOPPIO_UNROLLED for (Vector& weight : weights) weight = load(advance(filter, job.filter_pitch));
  const int start = job.cols.source(first, 0);
  const float* from = line.x + phase.in_start + start * job.in_pitch + c;
  DOPPIO_UNROLLED for (int i = 0; i < kInputs; ++i) {
    const float* address = advance(from, job.in_pitch);
    if (i < kSize / 2 && start + i < 0) continue;
    if (i >= kInputs - kSize / 2 && start + i >= job.cols.in) continue;
    const Vector x = load(address);
    DOPPIO_UNROLLED for (int out = 0; out < kRun; ++out) {
      const int tap = i - out * kStride;
      if (tap >= 0 && tap < kSize) sums[out] += x * weights[tap];
    }
  }
}

/// Takes kVectors of channels side by side.
template <int kSize, int kStride, int kVectors, int kRun>
[[gnu::flatten, gnu::noinline]] void slide_runs(const Phase phase) {
  constexpr int kWidth = kVectors * kLanes;
  const DepthwiseJob& job = phase.job;
  const Epilogue& epilogue = phase.epilogue;
  LinePrefetcher prefetcher(job, ceil_div(job.cols.out, kRun) * ceil_div(job.channels, kWidth));
  for (int col = 0; col < job.cols.out; col += kRun) {
    for (int channel = 0; channel < job.channels; channel += kWidth) {
      const int first = min(col, job.cols.out - kRun), c = min(channel, job.channels - kWidth);
      prefetcher.before_part();
      Vector sums[kVectors][kRun];
      DOPPIO_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const Vector bias = epilogue.bias ? load(epilogue.bias + c + v * kLanes) : Vector{};
        DOPPIO_UNROLLED for (Vector& sum : sums[v]) sum = bias;
      }
      for (int i = 0; i < job.line_count; ++i) {
        DOPPIO_UNROLLED for (int v = 0; v < kVectors; ++v) {
          slide<kSize, kStride>(phase, job.lines[i], first, c + v * kLanes, sums[v]);
        }
      }
      const auto for_each_sum = [&](auto* start, int64_t pitch, auto visit) {
        start += first * pitch + c;
        DOPPIO_UNROLLED for (int i = 0; i < kRun; ++i) {
          auto* pixel = advance(start, pitch);
          DOPPIO_UNROLLED for (int v = 0; v < kVectors; ++v) visit(sums[v][i], pixel + v * kLanes);
        }
      };
      if (epilogue.residual) {
        for_each_sum(epilogue.residual, phase.residual_pitch,
                     [](Vector& sum, const float* from) { sum += load(from); });
      }
      activate(epilogue.activation, sums);
      for_each_sum(phase.y, job.out_pitch, [](Vector sum, float* to) { store(to, sum); });
    }
  }
}

template <int kSize, int kStride, int kVectors, int kRun = kMostSums / kVectors>
void slide_line(const Phase& phase, int run) {
  if (run == kRun) return slide_runs<kSize, kStride, kVectors, kRun>(phase);
  if constexpr (kRun > kShortestRun) slide_line<kSize, kStride, kVectors, kRun - 1>(phase, run);
}

template <int kVectors>
void slide_line(const Phase& phase) {
  using Routine = void (*)(const Phase&, int);
  constexpr Routine kRoutines[3][2] = {{slide_line<2, 1, kVectors>, slide_line<2, 2, kVectors>},
                                       {slide_line<3, 1, kVectors>, slide_line<3, 2, kVectors>},
                                       {slide_line<5, 1, kVectors>, slide_line<5, 2, kVectors>}};
  const Sweep& cols = phase.job.cols;
  const int run = ceil_div(cols.out, ceil_div(cols.out, kMostSums / kVectors));
  kRoutines[(cols.size - 1) / 2][cols.stride - 1](phase, run);
}

/// Pixels a large power of two apart evict each other from the cache, so a vector that is half a
/// cache line had better take the other half along.
void slide_line(const Phase& phase) {
  if constexpr (2 * kLanes == kCacheLine) {
    const DepthwiseJob& job = phase.job;
    if (job.in_pitch % 128 == 0 && job.channels >= kCacheLine) return slide_line<2>(phase);
  }
  slide_line<1>(phase);
}

}  // namespace

bool try_sliding_depthwise(const DepthwiseJob& job, const Epilogue& epilogue, float* y) {
  const Sweep& cols = job.cols;
  const int phases = cols.dilation;
  // No more than half of a window may lie in the padding on one side.
  if ((cols.size != 2 && cols.size != 3 && cols.size != 5) || cols.stride > (phases == 1 ? 2 : 1) ||
      cols.source(0, cols.size / 2) < 0 ||
      cols.source(cols.out - 1, (cols.size - 1) / 2) >= cols.in ||
      cols.out < kShortestRun * phases || job.channels < kLanes) {
    return false;
  }
  Phase phase{job, 0, epilogue, int64_t{job.channels} * phases, y};
  phase.job.in_pitch *= phases;
  phase.job.out_pitch *= phases;
  for (int first = 0; first < phases; ++first) {
    if (phases > 1) {
      const int pad = ceil_div(max(cols.pad - first, 0), phases), start = cols.source(first, pad);
      phase.job.cols = {ceil_div(cols.in - start, phases), ceil_div(cols.out - first, phases),
                        cols.size, 1, pad};
      phase.in_start = start * job.in_pitch;
    }
    slide_line(phase);
    phase.job.next_x = phase.job.next_y = {};
    phase.y += job.out_pitch;
    if (epilogue.residual) phase.epilogue.residual += job.channels;
  }
  return true;
}

}  // namespace doppio::cpu::DOPPIO_ISA
