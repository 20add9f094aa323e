#include "backends/cpu/conv/simd/pixel.hpp"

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

/// Loads a weight for each product, but goes through memory in order and skips the padding.
[[gnu::flatten, gnu::noinline]] void convolve_pixels(const DepthwiseJob job,
                                                     const Epilogue epilogue, float* y) {
  for (int col = 0; col < job.cols.out; ++col, y += job.out_pitch) {
    const Footprint window(job, col);
    for_each_part(job.channels, [&]<class Part>(Part part) {
      Vector sums[1][Part::kCount] = {};
      const auto add = [&](auto term) {
        DOPPIO_UNROLLED for (int i = 0; i < Part::kCount; ++i) sums[0][i] += term(i);
      };
      if (epilogue.bias) add([&](int i) { return part.load_from(epilogue.bias, i); });
      window.for_each([&](const float* pixel, int tap) {
        const float* weights = job.filter + tap * job.filter_pitch;
        add([&](int i) { return part.load_from(pixel, i) * part.load_from(weights, i); });
      });
      if (epilogue.residual) {
        const float* residual = epilogue.residual + int64_t{col} * job.channels;
        add([&](int i) { return part.load_from(residual, i); });
      }
      activate(epilogue.activation, sums);
      DOPPIO_UNROLLED for (int i = 0; i < Part::kCount; ++i) part.store_to(y, i, sums[0][i]);
    });
  }
}

/// Adds the products of `count` pixels to `sum`, for kVectors of channels. Four sums are under way
/// at any time.
template <int kVectors>
DOPPIO_INLINE void add_products(const float* x, int64_t x_step, const float* dy, int64_t dy_step,
                                int count, int lanes, float* sum) {
  constexpr int kParts = 4 / kVectors;
  Vector parts[kParts][kVectors] = {};
  const auto add = [&](Vector(&part)[kVectors]) {
    const float *a = advance(x, x_step), *b = advance(dy, dy_step);
    DOPPIO_UNROLLED for (int v = 0; v < kVectors; ++v) {
      part[v] += load(a + v * kLanes, lanes) * load(b + v * kLanes, lanes);
    }
  };
  for (; count >= kParts; count -= kParts) {
    DOPPIO_UNROLLED for (auto& part : parts) add(part);
  }
  for (; count > 0; --count) add(parts[0]);
  DOPPIO_UNROLLED for (int v = 0; v < kVectors; ++v, sum += kLanes) {
    DOPPIO_UNROLLED for (int i = 1; i < kParts; ++i) parts[0][v] += parts[i][v];
    store(sum, load(sum, lanes) + parts[0][v], lanes);
  }
}

}  // namespace

void depthwise(const DepthwiseJob& job, const Epilogue& epilogue, float* y) {
  if (try_sliding_depthwise(job, epilogue, y)) return;
  job.cols.dilation > 1 ? convolve_pixels(job, epilogue, y) : convolve_line(job, epilogue, y);
}

[[gnu::flatten]] void depthwise_gradient(const DepthwiseJob& shared, const float* dy, float* sums) {
  constexpr int kWide = 4 * kLanes;
  const DepthwiseJob job = shared;
  const Sweep& cols = job.cols;
  const int64_t x_step = cols.stride * job.in_pitch, dy_step = job.out_pitch;
  const int parts = job.channels / kWide + ceil_div(job.channels % kWide, kLanes);
  LinePrefetcher prefetcher(job, cols.size * parts * max(job.line_count, 1));
  for (int tap = 0; tap < cols.size; ++tap) {
    // The outputs whose tap lies on the input.
    const int start = cols.source(0, tap);
    const int first = ceil_div(max(-start, 0), cols.stride);
    const int count = min(ceil_div(max(cols.in - start, 0), cols.stride), cols.out) - first;
    for (int c = 0; c < job.channels;) {
      const bool is_wide = c + kWide <= job.channels;
      for (const DepthwiseJob::Line* line = job.lines; line != job.lines + job.line_count; ++line) {
        prefetcher.before_part();
        const float* x = line->x + cols.source(first, tap) * job.in_pitch + c;
        const float* g = dy + first * dy_step + c;
        float* sum = sums + (line->tap + tap) * job.filter_pitch + c;
        is_wide ? add_products<4>(x, x_step, g, dy_step, count, kLanes, sum)
                : add_products<1>(x, x_step, g, dy_step, count, job.channels - c, sum);
      }
      c += is_wide ? kWide : kLanes;
    }
  }
}

}  // namespace doppio::cpu::DOPPIO_ISA
