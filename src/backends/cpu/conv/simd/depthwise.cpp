#include "backends/cpu/conv/simd/vector.hpp"

namespace doppio::cpu::DOPPIO_ISA {
namespace {

/// Outputs computed side by side: enough to hide the adders' latency.
constexpr int kRun = 8;

/// For the outputs from `first` on and the channels from `c` on. kInside promises that the run's
/// windows lie on the input, and kWhole that the channels fill a vector.
template <bool kInside, bool kWhole>
DOPPIO_INLINE void convolve_run(const DepthwiseJob& job, const Epilogue& epilogue, float* y,
                                int first, int c) {
  const int lanes = kWhole ? kLanes : job.channels - c;
  const int stride = job.cols.stride;
  Vector run[1][kRun];
  auto& [sums] = run;
  const Vector bias = epilogue.bias ? load(epilogue.bias + c, lanes) : Vector{};
  DOPPIO_UNROLLED for (Vector& sum : sums) sum = bias;

  for (int tap = 0; tap < job.cols.size; ++tap) {
    const int start = job.cols.source(first, tap);
    for (const DepthwiseJob::Line* line = job.lines; line != job.lines + job.line_count; ++line) {
      const float* from = line->x + start * job.in_pitch + c;
      const Vector weight = load(job.filter + (line->tap + tap) * job.filter_pitch + c);
      DOPPIO_UNROLLED for (int i = 0; i < kRun; ++i) {
        const float* address = advance(from, stride * job.in_pitch);
        if (kInside || job.cols.inside(start + i * stride))
          sums[i] += load(address, lanes) * weight;
      }
    }
  }

  const int count = kInside ? kRun : job.cols.out - first;
  if (epilogue.residual) {
    const float* from = epilogue.residual + int64_t{first} * job.channels + c;
    DOPPIO_UNROLLED for (int i = 0; i < kRun; ++i) {
      if (i < count) sums[i] += load(advance(from, job.channels), lanes);
    }
  }
  activate(epilogue.activation, run);
  float* to = y + first * job.out_pitch + c;
  DOPPIO_UNROLLED for (int i = 0; i < kRun; ++i) {
    if (i < count) store(advance(to, job.out_pitch), sums[i], lanes);
  }
}

[[gnu::flatten, gnu::noinline]] void convolve_line(const DepthwiseJob job, const Epilogue epilogue,
                                                   float* y) {
  const Sweep& cols = job.cols;
  LinePrefetcher prefetcher(job, ceil_div(cols.out, kRun) * ceil_div(job.channels, kLanes));
  for (int first = 0; first < cols.out; first += kRun) {
    const bool inside = first + kRun <= cols.out && cols.source(first, 0) >= 0 &&
                        cols.source(first + kRun - 1, cols.size - 1) < cols.in;
    for (int c = 0; c < job.channels; c += kLanes) {
      prefetcher.before_part();
      if (c + kLanes > job.channels) {
        convolve_run<false, false>(job, epilogue, y, first, c);
      } else if (inside) {
        convolve_run<true, true>(job, epilogue, y, first, c);
      } else {
        convolve_run<false, true>(job, epilogue, y, first, c);
      }
    }
  }
}

}  // namespace

void depthwise(const DepthwiseJob& job, const Epilogue& epilogue, float* y) {
  if (!try_sliding_depthwise(job, epilogue, y)) convolve_line(job, epilogue, y);
}

void depthwise_gradient(const DepthwiseJob& job, const float* dy, float* sums) {
  const Sweep& cols = job.cols;
  const int64_t x_step = cols.stride * job.in_pitch, dy_step = job.out_pitch;
  LinePrefetcher prefetcher(job,
                            cols.size * ceil_div(job.channels, kLanes) * max(job.line_count, 1));
  for (int tap = 0; tap < cols.size; ++tap) {
    // The outputs whose tap lies on the input.
    const int start = cols.source(0, tap);
    const int first = ceil_div(max(-start, 0), cols.stride);
    const int last = min(ceil_div(max(cols.in - start, 0), cols.stride), cols.out);
    for (int c = 0; c < job.channels; c += kLanes) {
      const int lanes = job.channels - c;
      for (const DepthwiseJob::Line* line = job.lines; line != job.lines + job.line_count; ++line) {
        prefetcher.before_part();
        const float* x = line->x + cols.source(first, tap) * job.in_pitch + c;
        const float* g = dy + first * dy_step + c;
        const auto term = [&] {
          return load(advance(x, x_step), lanes) * load(advance(g, dy_step), lanes);
        };
        Vector parts[4] = {};
        int left = last - first;
        for (; left >= 4; left -= 4) {
          DOPPIO_UNROLLED for (Vector& part : parts) part += term();
        }
        for (; left > 0; --left) parts[0] += term();
        float* sum = sums + (line->tap + tap) * job.filter_pitch + c;
        store(sum, load(sum, lanes) + ((parts[0] + parts[1]) + (parts[2] + parts[3])), lanes);
      }
    }
  }
}

}  // namespace doppio::cpu::DOPPIO_ISA
