#include "backends/cpu/conv/winograd.hpp"

#include <algorithm>
#include <atomic>
#include <memory>

#include "backends/cpu/conv/bf16.hpp"
#include "backends/cpu/conv/partition.hpp"
#include "backends/cpu/conv/scratch.hpp"
#include "backends/cpu/conv/tiling.hpp"
#include "core/parallel.hpp"

namespace doppio::cpu {
namespace {

constexpr int kMaxTaps = 49;

/// A task takes a block of tiles to one panel of the output channels, and adds up the input
/// channels and the sheets in steps. The transformed filter lies
/// [group][panel][step][point][input][output].
class WinogradConvolution {
 public:
  WinogradConvolution(const Pass& pass, const Winograd& algorithm, WinogradOptions options)
      : pass_(pass),
        algorithm_(algorithm),
        packed_(options.packed),
        per_float_(options.bf16 ? 2 : 1),
        tiling_(pass, algorithm),
        blocks_(Partition::by_size(tiling_.count(), std::min(options.block, Tiling::kMaxTiles))),
        panels_(Partition::panels(pass.group_outputs(), blocks_.count * pass.groups)),
        bands_(Partition::by_size(pass.group_inputs(), longest_step(), routines().lanes)),
        steps_(bands_.count * pass.window.depth.size),
        inputs_(algorithm, blocks_.size, bands_.size),
        filters_(algorithm, bands_.size / per_float_, panels_.size),
        input_rows_(progression(blocks_.size, inputs_.pitch / per_float_)),
        input_depth_(progression(bands_.size, 1)),
        filter_rows_(progression(kMaxPanel, std::max(pass.filter.input, pass.filter.output))),
        sheet_elements_({{pass.group_inputs(), pass.filter.input},
                         {algorithm.size, pass.filter.row},
                         {algorithm.size, pass.filter.col}}) {}

  size_t packed_bytes() const { return sizeof(float) * packed_offset(pass_.groups, 0, 0); }

  void pack(const float* filter, float* packed) const {
    parallel_for(pass_.groups * panels_.count * steps_, 1, [&](int64_t first, int64_t last) {
      for (int64_t task = first; task < last; ++task) {
        int64_t group = task;
        const int64_t step = take_digit(group, steps_);
        const int64_t panel = take_digit(group, panels_.count);
        float* const to = packed + packed_offset(group, panel, step);
        per_float_ == 1 ? spread_filter(filter, group, panel, step, to)
                        : spread_filter_to_pairs(filter, group, panel, step, to);
      }
    });
  }

  void run(const Launch& launch) const {
    // A thread that goes on to another panel of the same tiles still has them transformed; a serial
    // number tells it so. Threads that share tiles each transform them: that is cheaper than
    // waiting for another core and reading its cache.
    static std::atomic<int64_t> serials_issued = 0;
    thread_local int64_t serial_held = -1;
    const int64_t batches = blocks_.count * pass_.groups;
    const int64_t first_serial = serials_issued.fetch_add(batches);

    // A step's inputs are rounded in place, so the last one needs its room in fp32.
    const int64_t input_size = round_up(input_offset(steps_ - 1), kCacheLine) + inputs_.size();
    const int64_t product_size = Planes(algorithm_, blocks_.size, panels_.size).size();
    parallel_for(batches * panels_.count, 1, [&](int64_t first, int64_t last) {
      float* inputs = thread_scratch(input_size + product_size + (packed_ ? 0 : filters_.size()));
      const Scratch scratch{inputs, inputs + input_size, inputs + input_size + product_size};
      for (int64_t index = first; index < last; ++index) {
        const int64_t batch = index / panels_.count, serial = first_serial + batch;
        const Task task{batch / pass_.groups, batch % pass_.groups, index % panels_.count};
        if (std::exchange(serial_held, serial) != serial) spread_input(launch, task, scratch);
        multiply(launch, task, scratch);
        collect_output(launch, task, scratch);
      }
    });
  }

 private:
  struct Task {
    int64_t block, group, panel;
  };
  /// A band of input channels under one sheet.
  struct Step {
    int64_t first;
    int inputs, sheet;
  };
  struct Scratch {
    float *inputs, *products, *filters;
  };

  /// A step passes over all the products once. A filter that is transformed on the way should stay
  /// in the cache, but may as well take as much room as they do.
  int64_t longest_step() const {
    if (packed_) return 128 * per_float_;
    return std::max<int64_t>(std::clamp(1024 / routines().panel, 32, 64), blocks_.size);
  }

  Step step_at(int64_t index) const {
    const int sheet = take_digit(index, pass_.window.depth.size);
    return {bands_.first(index), static_cast<int>(bands_.length(index)), sheet};
  }

  int64_t first_output(const Task& task) const {
    return task.group * panels_.total + panels_.first(task.panel);
  }

  Planes product_planes(const Task& task) const {
    return {algorithm_, blocks_.length(task.block), panels_.length(task.panel)};
  }

  int64_t packed_offset(int64_t group, int64_t panel, int64_t step) const {
    return ((group * panels_.count + panel) * steps_ + step) * filters_.size();
  }

  int64_t input_offset(int64_t step, int point = 0) const {
    return (step * inputs_.size() + point * inputs_.stride) / per_float_;
  }

  Planes filter_planes(int64_t panel, int64_t step, int per_float = 1) const {
    return {algorithm_, step_at(step).inputs / per_float, panels_.length(panel)};
  }

  const float* filter_start(const float* filter, int64_t group, int64_t panel) const {
    return filter + pass_.filter.start + group * pass_.filter.group +
           panels_.first(panel) * pass_.filter.output;
  }

  void spread_filter(const float* filter, int64_t group, int64_t panel, int64_t step,
                     float* to) const {
    // The weights first turn into vectors of output channels, a few inputs at a time.
    constexpr int kBatch = 16;
    alignas(64) float staged[kBatch * kMaxTaps * kMaxPanel];
    int64_t offsets[kBatch * kMaxTaps];
    Square squares[kBatch];
    const Planes planes = filter_planes(panel, step);
    const auto [first_input, inputs, sheet] = step_at(step);
    const int taps = algorithm_.taps(), width = planes.pitch;
    for (int done = 0; done < inputs; done += kBatch) {
      const int count = std::min(kBatch, inputs - done);
      const int64_t first = (first_input + done) * taps;
      routines().gather({.rows = count * taps,
                         .cols = static_cast<int>(panels_.length(panel)),
                         .from = filter_start(filter, group, panel) + sheet * pass_.filter.depth,
                         .row_offsets = sheet_elements_.list(first, count * taps, offsets),
                         .step = pass_.filter.output,
                         .to = staged,
                         .pitch = width,
                         .width = width});
      algorithm_.spread_filter(planes.attach(tiling_.filters(count, taps, width, squares), width),
                               staged, to + done * width);
    }
  }

  void spread_filter_to_pairs(const float* filter, int64_t group, int64_t panel, int64_t step,
                              float* to) const {
    const Planes whole = filter_planes(panel, step), halved = filter_planes(panel, step, 2);
    float* const spread = thread_scratch(whole.size());
    spread_filter(filter, group, panel, step, spread);
    for (int point = 0; point < whole.count; ++point) {
      pair_rows(spread + point * whole.stride, step_at(step).inputs, whole.pitch,
                to + point * halved.stride);
    }
  }

  /// The weights that `spread_filter` reads for a step. They are runs of inputs in a forward pass,
  /// and runs of outputs in a data gradient.
  Stretches weights(const float* filter, int64_t group, int64_t panel, int64_t step) const {
    const Pass::FilterView& view = pass_.filter;
    const Step band = step_at(step);
    const float* start = filter_start(filter, group, panel) + band.first * view.input;
    const int inputs = band.inputs, outputs = panels_.length(panel);
    const int taps = pass_.window.taps();
    if (view.output > view.input) return {start, filter_rows_.data(), outputs, inputs * taps};
    return {start, filter_rows_.data(), inputs, outputs * taps};
  }

  void spread_input(const Launch& launch, const Task& task, Scratch scratch) const {
    Square squares[Tiling::kMaxTiles];
    TransformJob job;
    const float* x = launch.in<float>(0) + task.group * bands_.total;
    for (int64_t step = 0; step < steps_; ++step) {
      const auto [first, inputs, sheet] = step_at(step);
      if (step == 0 || pass_.window.depth.size > 1) {
        job = tiling_.inputs(blocks_.first(task.block), blocks_.length(task.block), sheet, squares);
      }
      float* const to = scratch.inputs + input_offset(step);
      algorithm_.spread_input(inputs_.attach(job, inputs), x + first, to);
      if (per_float_ == 2) routines().bf16->round(to, inputs_.size(), to);
    }
  }

  /// The transforms have too little arithmetic to hide their memory traffic, so this fetches for
  /// them.
  void multiply(const Launch& launch, const Task& task, Scratch scratch) const {
    const auto [block, group, panel] = task;
    const int tiles = blocks_.length(block), cols = panels_.length(panel);
    const Planes products = product_planes(task);
    int64_t rows[Tiling::kMaxTiles];
    for (int i = 0; i < tiles; ++i) rows[i] = i * products.pitch;

    MultiplyJob job{.rows = tiles,
                    .cols = static_cast<int>(products.pitch),
                    .a_rows = input_rows_.data(),
                    .a_depth = input_depth_.data(),
                    .c_rows = rows};
    int64_t x_offsets[Tiling::kMaxStretches], y_offsets[Tiling::kMaxStretches];
    Stretches next_y = tiling_.new_outputs(
        blocks_.first(block), tiles, launch.out<float>() + first_output(task), cols, y_offsets);
    Stretches next_x;
    if (panel + 1 == panels_.count && pass_.groups == 1) {
      next_x = tiling_.new_inputs(blocks_.first(block + 1), blocks_.length(block + 1),
                                  launch.in<float>(0), bands_.total, x_offsets);
    }
    const int calls = steps_ * products.count;
    const int x_share = ceil_div(next_x.count, calls), y_share = ceil_div(next_y.count, calls);

    for (int64_t step = 0; step < steps_; ++step) {
      const Planes planes = filter_planes(panel, step, per_float_);
      const float* filters = scratch.filters;
      Stretches next_weights;
      if (packed_) {
        filters = launch.in<float>(1) + packed_offset(group, panel, step);
      } else {
        spread_filter(launch.in<float>(1), group, panel, step, scratch.filters);
        next_weights = weights(launch.in<float>(1), group, panel, step + 1);
      }
      const int weight_share = ceil_div(next_weights.count, products.count);
      job.depth = step_at(step).inputs / per_float_;
      for (int point = 0; point < products.count; ++point) {
        job.a = scratch.inputs + input_offset(step, point);
        job.b = filters + point * planes.stride;
        job.c = scratch.products + point * products.stride;
        job.partial = step > 0 ? job.c : nullptr;
        // Whichever of the two is not fresh in the cache.
        job.stream = packed_ ? Stretch{job.b + planes.stride, planes.stride}
                             : Stretch{job.a + inputs_.stride, inputs_.stride};
        job.next[0] = next_weights.take(weight_share);
        job.next[1] = next_x.take(x_share);
        job.next[2] = next_y.take(y_share);
        (per_float_ == 1 ? routines().multiply : routines().bf16->multiply)(job);
      }
    }
  }

  void collect_output(const Launch& launch, const Task& task, Scratch scratch) const {
    Square squares[Tiling::kMaxTiles];
    TransformJob job =
        tiling_.outputs(blocks_.first(task.block), blocks_.length(task.block), squares);
    job.epilogue = pass_.epilogue(launch).from(first_output(task));
    algorithm_.collect_output(product_planes(task).attach(job, panels_.length(task.panel)),
                              scratch.products, launch.out<float>() + first_output(task));
  }

  const Pass pass_;
  const Winograd& algorithm_;
  const bool packed_;
  const int per_float_;  ///< How many input channels the products find in the room of one float.
  const Tiling tiling_;
  const Partition blocks_, panels_, bands_;
  const int64_t steps_;
  const Planes inputs_, filters_;  ///< For one step.
  const std::vector<int64_t> input_rows_, input_depth_, filter_rows_;
  const Offsets sheet_elements_;
};

}  // namespace

bool suits_winograd(const Pass& pass, const Winograd& algorithm) {
  const auto fits = [&](const Sweep& sweep) {
    return sweep.size == algorithm.size && sweep.stride == 1;
  };
  return pass.batch > 0 && pass.window.depth.size > 0 && fits(pass.window.rows) &&
         fits(pass.window.cols) &&
         !(pass.pooled && (algorithm.tile % 2 != 0 || is_dilated(pass.window)));
}

Kernel winograd_convolution(const Pass& pass, const Winograd& algorithm, WinogradOptions options) {
  const auto convolution = std::make_shared<const WinogradConvolution>(pass, algorithm, options);
  Kernel kernel{[=](const Launch& launch) { convolution->run(launch); }};
  if (options.packed) {
    kernel.packing = {1, convolution->packed_bytes(), [=](const Launch& launch) {
                        convolution->pack(launch.in<float>(0), launch.out<float>());
                      }};
  }
  return kernel;
}

}  // namespace doppio::cpu
