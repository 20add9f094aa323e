#include "backends/cpu/conv/pool.hpp"

#include "backends/cpu/conv/lines.hpp"
#include "backends/cpu/conv/partition.hpp"
#include "backends/cpu/conv/scratch.hpp"
#include "backends/portable/pool.hpp"
#include "core/parallel.hpp"

namespace doppio::cpu {
namespace {

/// Less than so many elements is not worth handing to another thread.
constexpr int64_t kPoolingGrain = 4096;

Pass pass_between(const Window& window, const Tensor& x, const Tensor& y) {
  const auto channels = static_cast<int>(x.shape[1]);
  return forward_pass({.batch = static_cast<int>(x.shape[0]),
                       .groups = channels,
                       .in_channels = channels,
                       .out_channels = channels,
                       .window = window,
                       .in_pitch = static_cast<int>(x.pitch()),
                       .out_pitch = static_cast<int>(y.pitch())});
}

void take_maxima(const Pass& pass, const Launch& launch, Lines lines, Distance distance) {
  const int64_t line_size = pass.unpooled().row;
  float* const y = launch.out<float>();
  uint8_t* const taps = launch.outputs.size() > 1 ? launch.out<uint8_t>(1) : nullptr;
  for_each_line(pass, launch.in<float>(0), y, lines, distance, {.out_pitch = pass.out.col},
                [&](const DepthwiseJob& job, int64_t line, int64_t offset) {
                  routines().max_pool(job, y + offset, taps ? taps + line * line_size : nullptr);
                });
}

void take_averages(const Pass& pass, const Launch& launch, Lines lines, Distance distance) {
  const Window& window = pass.window;
  float* const y = launch.out<float>();
  float* const weights = thread_scratch(window.cols.out);
  weights[0] = 0;
  const auto average = [&](const DepthwiseJob& job, int64_t line, int64_t offset) {
    portable::PixelWalk::Spot at{.row = static_cast<int>(take_digit(line, window.rows.out))};
    at.depth = static_cast<int>(take_digit(line, window.depth.out));
    // Most lines have the weights of the one before.
    if (weights[0] != portable::average_weight(window, at)) {
      for (; at.col < window.cols.out; ++at.col)
        weights[at.col] = portable::average_weight(window, at);
    }
    routines().average_pool(job, weights, y + offset);
  };
  for_each_line(pass, launch.in<float>(0), y, lines, distance, {.out_pitch = pass.out.col},
                average);
}

Kernel pooling(const Pass& pass, op::Pool::Kind kind, bool gives_taps) {
  const auto take = kind == op::Pool::Kind::max ? take_maxima : take_averages;
  const auto run = [=](const Launch& launch) {
    parallel_for(
        output_lines(pass), ceil_div(kPoolingGrain, pass.unpooled().row),
        [&](int64_t first, int64_t last) { take(pass, launch, {first, last}, Distance::by_size); });
  };
  const auto run_lines = [=](const Launch& launch, Lines lines) {
    take(pass, launch, lines, Distance::near);
  };
  return {.run = run,
          .run_lines = pass.has_plain_lines() && !gives_taps ? run_lines : LineRoutine()};
}

void unpool_line(const Pass& pass, const Launch& launch, int64_t line) {
  const Sweep &depth = pass.window.depth, &rows = pass.window.rows, &cols = pass.window.cols;
  const int64_t plane = line / rows.in, image = plane / depth.in;
  UnpoolJob::Line lines[kMaxLines];
  int count = 0;
  portable::for_each_cover(depth, static_cast<int>(plane % depth.in), [&](portable::Cover d) {
    portable::for_each_cover(rows, static_cast<int>(line % rows.in), [&](portable::Cover row) {
      lines[count++] = {((image * depth.out + d.position) * rows.out + row.position) * cols.out,
                        (d.tap * rows.size + row.tap) * cols.size};
    });
  });
  routines().max_pool_gradient({.cols = cols,
                                .channels = pass.groups,
                                .dy = launch.in<float>(0),
                                .dy_pitch = pass.out_pitch,
                                .taps = launch.in<uint8_t>(1),
                                .lines = lines,
                                .line_count = count},
                               launch.out<float>() + line * pass.in().row);
}

Kernel unpooling(const Pass& pass) {
  return {[=](const Launch& launch) {
    const int64_t lines = int64_t{pass.batch} * pass.window.depth.in * pass.window.rows.in;
    parallel_for(lines, ceil_div(kPoolingGrain, pass.in().row), [&](int64_t first, int64_t last) {
      for (int64_t line = first; line < last; ++line) unpool_line(pass, launch, line);
    });
  }};
}

bool goes_by_lines(const Window& window, const Tensor& x, const Tensor& y,
                   const std::optional<Tensor>& taps) {
  return x.type == Type::f32 && x.shape.count() > 0 && y.shape.count() > 0 &&
         (!taps || taps->type == Type::u8) && window.cols.dilation == 1 &&
         window.depth.size * window.rows.size <= kMaxLines;
}

}  // namespace

Candidates pool_candidates(const Task& task) {
  const auto* forward = std::get_if<op::Pool>(&task.op);
  using enum op::Pool::Kind;
  if (forward && (forward->kind == max || forward->kind == average) && !task.outputs[2]) {
    const Tensor &x = *task.inputs[0], &y = *task.outputs[0];
    if (!goes_by_lines(forward->window, x, y, task.outputs[1])) return {};
    return {{"lines", std::bind_front(pooling, pass_between(forward->window, x, y), forward->kind,
                                      task.outputs[1].has_value())}};
  }
  const auto* backward = std::get_if<op::PoolGradient>(&task.op);
  if (!backward || !task.inputs[1]) return {};
  const Tensor &dx = *task.outputs[0], &dy = *task.inputs[0];
  if (!goes_by_lines(backward->window, dx, dy, task.inputs[1])) return {};
  return {{"lines", std::bind_front(unpooling, pass_between(backward->window, dx, dy))}};
}

}  // namespace doppio::cpu
