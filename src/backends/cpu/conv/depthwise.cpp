#include "backends/cpu/conv/depthwise.hpp"

#include <algorithm>

#include "backends/cpu/conv/filter_sums.hpp"
#include "backends/cpu/conv/lines.hpp"
#include "backends/cpu/conv/partition.hpp"
#include "backends/cpu/conv/scratch.hpp"
#include "core/parallel.hpp"

namespace doppio::cpu {
namespace {

/// Computes a range of the output's lines. Lines that are to be pooled go in pairs to scratch
/// memory.
void convolve_lines(const Pass& pass, const Launch& launch, const float* filter, Lines lines,
                    Distance distance) {
  const int channels = pass.groups, side = pass.pooled ? 2 : 1;
  const int64_t line_size = pass.unpooled().row;
  float* const y = launch.out<float>();
  float* const pair = pass.pooled ? thread_scratch(2 * line_size) : nullptr;
  const auto convolve = [&](const DepthwiseJob& job, int64_t line, int64_t offset) {
    Epilogue epilogue = pass.epilogue(launch);
    if (epilogue.residual) epilogue.residual += line * line_size;
    routines().depthwise(job, epilogue, pair ? pair + line % 2 * line_size : y + offset);
    if (!pair || line % 2 == 0) return;
    for (int col = 0; col < pass.window.cols.out / 2; ++col) {
      const float *top = pair + 2 * col * channels, *bottom = top + line_size;
      float* to = y + offset + col * pass.out.col;
      for (int c = 0; c < channels; ++c) {
        to[c] = std::max(std::max(top[c], top[c + channels]),
                         std::max(bottom[c], bottom[c + channels]));
      }
    }
  };
  for_each_line(pass, launch.in<float>(0), y, {lines.first * side, lines.last * side}, distance,
                {.out_pitch = pair ? channels : pass.out.col,
                 .filter = filter,
                 .filter_pitch = static_cast<int>(padded(channels))},
                convolve);
}

int64_t packed_size(const Pass& pass) { return pass.window.taps() * padded(pass.groups); }

void pack_filter(const Pass& pass, const float* filter, float* packed) {
  const int taps = pass.window.taps(), pitch = padded(pass.groups);
  std::vector<int64_t> offsets(taps);
  routines().gather({.rows = taps,
                     .cols = pass.groups,
                     .from = filter + pass.filter.start,
                     .row_offsets = pass.filter_elements().list(0, taps, offsets.data()),
                     .step = pass.filter.group,
                     .to = packed,
                     .pitch = pitch,
                     .width = pitch});
}

/// Takes a range of the first pass's lines, and the like share of the others'. Their outputs are
/// interleaved, so they take turns line by line, while those are in the cache.
void convolve_together(std::span<const Pass> passes, const Launch& launch, Lines lines,
                       Distance distance) {
  const int64_t total = output_lines(passes.front());
  const int64_t step = passes.size() > 1 ? 1 : lines.last - lines.first;
  for (int64_t line = lines.first; line < lines.last; line += step) {
    const float* filter = launch.in<float>(1);
    for (const Pass& pass : passes) {
      const auto share = [&](int64_t end) { return end * output_lines(pass) / total; };
      convolve_lines(pass, launch, filter, {share(line), share(line + step)}, distance);
      filter += packed_size(pass);
    }
  }
}

}  // namespace

bool suits_depthwise(const Pass& pass) {
  return pass.groups > 1 && pass.group_inputs() == 1 && pass.group_outputs() == 1 &&
         pass.window.depth.size * pass.window.rows.size <= kMaxLines;
}

Kernel depthwise_convolution(const std::vector<Pass>& passes) {
  const auto pack = [=](const Launch& launch) {
    float* packed = launch.out<float>();
    for (const Pass& pass : passes) {
      pack_filter(pass, launch.in<float>(0), packed);
      packed += packed_size(pass);
    }
  };
  const auto run = [=](const Launch& launch) {
    const Pass& pass = passes.front();
    parallel_for(output_lines(pass) >> pass.pooled,
                 ceil_div(4096, pass.unpooled().row * std::ssize(passes)),
                 [&](int64_t first, int64_t last) {
                   convolve_together(passes, launch, {first, last}, Distance::by_size);
                 });
  };
  const auto run_lines = [=](const Launch& launch, Lines lines) {
    convolve_together(passes, launch, lines, Distance::near);
  };
  size_t bytes = 0;
  for (const Pass& pass : passes) bytes += sizeof(float) * packed_size(pass);
  const bool goes_by_lines = passes.size() == 1 && passes.front().has_plain_lines();
  return {run, 0, Kernel::Packing{1, bytes, pack}, goes_by_lines ? run_lines : LineRoutine()};
}

Kernel depthwise_filter_gradient(const Pass& pass) {
  const int64_t lines = output_lines(pass);
  const Partition slices = Partition::by_count(lines, 4 * thread_count());
  const FilterSums sums(pass, slices.count);
  const auto run = [=](const Launch& launch) {
    float* workspace = static_cast<float*>(launch.workspace);
    parallel_for(slices.count, 1, [&](int64_t first, int64_t last) {
      for (int64_t slice = first; slice < last; ++slice) {
        float* slice_sums = workspace + slice * sums.slice_size();
        std::fill_n(slice_sums, sums.slice_size(), 0.f);
        for_each_line(pass, launch.in<float>(0), launch.in<float>(1),
                      {slices.first(slice), slices.first(slice + 1)}, Distance::by_size,
                      {.out_pitch = pass.out.col, .filter_pitch = pass.groups},
                      [&](const DepthwiseJob& job, int64_t, int64_t offset) {
                        routines().depthwise_gradient(job, launch.in<float>(1) + offset,
                                                      slice_sums);
                      });
      }
    });
    sums.reduce(workspace, launch.out<float>());
  };
  return {run, sums.bytes()};
}

}  // namespace doppio::cpu
