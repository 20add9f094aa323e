#pragma once

#include "backends/cpu/conv/pass.hpp"

// For windows that keep the channels apart, and so are computed a line at a time.
namespace doppio::cpu {

/// Under one window.
inline constexpr int kMaxLines = 256;

inline int64_t output_lines(const Pass& pass) {
  return int64_t{pass.batch} * pass.window.depth.out * pass.window.rows.out;
}

/// Calls visit(job, line, its offset in the output) for a range of the output's lines.
void for_each_line(const Pass& pass, const float* x, const float* y, Lines range, Distance distance,
                   DepthwiseJob job, auto visit) {
  const auto& [depth, rows, cols] = pass.window;
  const Strides in = pass.in();
  DepthwiseJob::Line lines[kMaxLines];
  job.cols = cols;
  job.channels = pass.groups;
  job.in_pitch = in.col;
  job.lines = lines;
  const bool may_fetch = distance == Distance::by_size;
  const bool fetch_x = may_fetch && is_distant(pass.batch * in.image) && in.col == pass.groups;
  const bool fetch_y =
      may_fetch && is_distant(pass.batch * pass.out.image) && pass.out.col <= 2 * pass.groups;
  for (int64_t line = range.first; line < range.last; ++line) {
    const int64_t plane = line / rows.out, image = plane / depth.out;
    const int z = plane % depth.out, r = line % rows.out;
    job.line_count = 0;
    for (int i = 0; i < depth.size; ++i) {
      for (int j = 0; j < rows.size; ++j) {
        const int d = depth.source(z, i), source = rows.source(r, j);
        if (!depth.inside(d) || !rows.inside(source)) continue;
        lines[job.line_count++] = {x + image * in.image + d * in.depth + source * in.row,
                                   (i * rows.size + j) * cols.size};
      }
    }
    const int64_t offset = pass.out_start + image * pass.out.image + z * pass.out.depth +
                           (r >> pass.pooled) * pass.out.row;
    if (fetch_x && job.line_count > 0)
      job.next_x = {lines[job.line_count - 1].x + in.row, rows.stride * in.row};
    if (fetch_y) job.next_y = {y + offset + pass.out.row, (cols.out >> pass.pooled) * pass.out.col};
    visit(job, line, offset);
  }
}

}  // namespace doppio::cpu
