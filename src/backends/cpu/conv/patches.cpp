#include "backends/cpu/conv/patches.hpp"

#include <algorithm>

#include "core/parallel.hpp"

namespace doppio::cpu {
namespace {

/// The indices that a sweep covers, padding included.
int reach(const Sweep& sweep) { return sweep.span(sweep.out); }

bool overhangs(const Sweep& sweep) { return sweep.pad > 0 || reach(sweep) - sweep.pad > sweep.in; }

}  // namespace

Offsets pixels(const Pass& pass, const Strides& strides) {
  const auto& [depth, rows, cols] = pass.window;
  const int side = pass.pooled ? 2 : 1;
  return Offsets({{pass.batch, strides.image},
                  {depth.out, strides.depth},
                  {rows.out / side, strides.row * side},
                  {cols.out / side, strides.col * side},
                  {side, strides.row},
                  {side, strides.col}});
}

Offsets output_pixels(const Pass& pass) {
  const auto& [depth, rows, cols] = pass.window;
  const int side = pass.pooled ? 2 : 1;
  return Offsets({{pass.batch, pass.out.image},
                  {depth.out, pass.out.depth},
                  {rows.out / side, pass.out.row},
                  {cols.out / side, pass.out.col}});
}

Patches::Patches(const Pass& pass) : pass_(pass), strides_(pass.in()) {
  const auto& [depth, rows, cols] = pass.window;
  copied_ = pass.window.taps() > 0 && (overhangs(depth) || overhangs(rows) || overhangs(cols));
  if (copied_) {
    // Neighbours a large power of two apart would compete for the same cache sets.
    const int pitch = pass.in_channels + (pass.in_channels % 256 == 0 ? 16 : 0);
    strides_ = Strides::dense(reach(depth), reach(rows), reach(cols), pitch);
  }
}

Offsets Patches::corners() const {
  const auto& [depth, rows, cols] = pass_.window;
  return pixels(pass_, {strides_.image, strides_.depth * depth.stride, strides_.row * rows.stride,
                        strides_.col * cols.stride});
}

Offsets Patches::elements() const {
  const auto& [depth, rows, cols] = pass_.window;
  return Offsets({{pass_.group_inputs(), 1},
                  {depth.size, strides_.depth * depth.dilation},
                  {rows.size, strides_.row * rows.dilation},
                  {cols.size, strides_.col * cols.dilation}});
}

const float* Patches::prepare(const float* x, float* workspace) const {
  const auto& [depth, rows, cols] = pass_.window;
  if (!copied_) {
    return x - depth.pad * strides_.depth - rows.pad * strides_.row - cols.pad * strides_.col;
  }
  const int64_t lines = int64_t{pass_.batch} * reach(depth) * reach(rows);
  parallel_for(lines, ceil_div(4096, strides_.row), [&](int64_t first, int64_t last) {
    for (int64_t line = first; line < last; ++line) copy_line(x, line, workspace);
  });
  return workspace;
}

Lines Patches::copied_under(Lines lines) const {
  const Sweep& rows = pass_.window.rows;
  const int64_t first = lines.first / rows.out * reach(rows) + lines.first % rows.out * rows.stride;
  return {first, first + rows.span(static_cast<int>(lines.count()))};
}

int64_t Patches::scratch_for(Lines lines) const {
  return copied_ ? copied_under(lines).count() * strides_.row : 0;
}

const float* Patches::prepare(const float* x, Lines lines, float* scratch) const {
  if (!copied_) return prepare(x, nullptr);
  const auto [first, last] = copied_under(lines);
  float* const copy = scratch - first * strides_.row;
  for (int64_t line = first; line < last; ++line) copy_line(x, line, copy);
  return copy;
}

void Patches::copy_line(const float* x, int64_t line, float* copy) const {
  const auto& [depth, rows, cols] = pass_.window;
  const Strides in = pass_.in();
  const int64_t plane = line / reach(rows), pitch = strides_.col;
  const int d = plane % reach(depth) - depth.pad, r = line % reach(rows) - rows.pad;
  const int begin = std::max(cols.pad, 0), end = std::min(cols.in + cols.pad, reach(cols));
  float* to = copy + line * strides_.row;
  if (!depth.inside(d) || !rows.inside(r) || begin >= end) {
    std::fill_n(to, strides_.row, 0.f);
    return;
  }
  const float* from =
      x + plane / reach(depth) * in.image + d * in.depth + r * in.row + (begin - cols.pad) * in.col;
  std::fill_n(to, begin * pitch, 0.f);
  if (in.col == pass_.in_channels && pitch == in.col) {
    std::copy_n(from, (end - begin) * pitch, to + begin * pitch);
  } else {
    for (int c = begin; c < end; ++c, from += in.col) {
      std::copy_n(from, pass_.in_channels, to + c * pitch);
    }
  }
  std::fill(to + end * pitch, to + strides_.row, 0.f);
}

}  // namespace doppio::cpu
