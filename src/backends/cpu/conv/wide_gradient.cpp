#include "backends/cpu/conv/wide_gradient.hpp"

#include <memory>

#include "backends/cpu/conv/filter_sums.hpp"
#include "backends/cpu/conv/partition.hpp"
#include "backends/cpu/conv/patches.hpp"
#include "backends/cpu/conv/scratch.hpp"
#include "core/parallel.hpp"

namespace doppio::cpu {
namespace {

constexpr int kMaxBand = 256, kMaxPixels = 128;
constexpr int kMaxStrip = 288;  // Before it is rounded up to whole panels.

/// A task owns a band of input channels and a strip of output channels, for one tap and a slice of
/// the pixels. It copies a block of x once for all the strip's panels: read in place, a band's
/// pixels lie so far apart that they evict each other from the cache.
class WideGradient {
 public:
  explicit WideGradient(const Pass& pass)
      : pass_(pass),
        patches_(pass),
        corners_(patches_.corners()),
        elements_(patches_.elements()),
        outputs_(output_pixels(pass)),
        bands_(Partition::by_size(pass.group_inputs(), kMaxBand, routines().lanes)),
        strips_(Partition::by_size(pass.group_outputs(), kMaxStrip, routines().panel)),
        parts_(pass.groups * pass.window.taps() * bands_.count * strips_.count),
        slices_(Partition::by_count(corners_.size(), ceil_div(4 * thread_count(), parts_), 64)),
        sums_(pass, slices_.count),
        pitch_((ceil_div(bands_.size, kCacheLine) | 1) * kCacheLine),
        band_rows_(progression(kMaxBand, 1)),
        block_rows_(progression(kMaxPixels, pitch_)),
        result_rows_(progression(kMaxBand, int64_t{pass.window.taps()} * pass.out_channels)) {}

  size_t workspace() const { return sums_.bytes() + patches_.workspace(); }

  void run(const Launch& launch) const {
    auto* const sums = static_cast<float*>(launch.workspace);
    const float* x = patches_.prepare(launch.in<float>(0), sums + sums_.bytes() / sizeof(float));
    parallel_for(slices_.count * parts_, 1, [&](int64_t first, int64_t last) {
      for (; first < last; ++first) run_task(first, x, launch.in<float>(1), sums);
    });
    sums_.reduce(sums, launch.out<float>());
  }

 private:
  /// The addresses are those of its first channels.
  struct Task {
    const float *x, *dy;
    float* result;
    int rows;
    Partition panels;
  };

  /// Consecutive pixels.
  struct Block {
    int count = 0;
    const int64_t *in_x = nullptr, *in_dy = nullptr;
    int64_t buffers[2][kMaxPixels];
  };

  void run_task(int64_t index, const float* x, const float* dy, float* sums) const {
    const int taps = pass_.window.taps();
    const int64_t strip = take_digit(index, strips_.count), tap = take_digit(index, taps);
    const int64_t band = take_digit(index, bands_.count), group = take_digit(index, pass_.groups);
    const int64_t slice = index, output = group * strips_.total + strips_.first(strip);
    const int64_t element = bands_.first(band) * taps + tap;
    int64_t offset = 0;
    const Task task{x + group * bands_.total + *elements_.list(element, 1, &offset), dy + output,
                    sums + slice * sums_.slice_size() + element * pass_.out_channels + output,
                    static_cast<int>(bands_.length(band)),
                    Partition::panels(strips_.length(strip))};

    const Partition blocks = Partition::by_size(slices_.length(slice), kMaxPixels);
    Block pair[2];
    for (int64_t i = 0; i <= blocks.count; ++i) {
      Block& next = pair[i % 2];
      const int64_t first = slices_.first(slice) + blocks.first(i);
      next.count = blocks.length(i);
      next.in_x = corners_.list(first, next.count, next.buffers[0]);
      next.in_dy = outputs_.list(first, next.count, next.buffers[1]);
      if (i > 0) add_block(task, pair[1 - i % 2], next, i > 1);
    }
  }

  /// The sums stay in the thread's scratch memory until the last block.
  void add_block(const Task& task, const Block& block, const Block& next, bool has_sums) const {
    const Partition& panels = task.panels;
    const int64_t x_size = kMaxPixels * pitch_, dy_size = kMaxPixels * kMaxPanel;
    float* const x = thread_scratch(x_size + dy_size + kMaxBand * (kMaxStrip + kMaxPanel));
    float* const dy = x + x_size;
    const int rows = task.rows;
    routines().gather({block.count, rows, task.x, block.in_x, 1, x, pitch_, rows});

    Stretches next_x{task.x, next.in_x, next.count, rows};
    const int x_share = ceil_div(next.count, panels.count);
    int64_t sum_rows[kMaxBand];
    for (int64_t panel = 0; panel < panels.count; ++panel) {
      const int64_t col = panels.first(panel);
      const int cols = panels.length(panel), width = padded(cols);
      routines().gather({block.count, cols, task.dy + col, block.in_dy, 1, dy, width, width});
      for (int64_t i = 0; i < rows; ++i) sum_rows[i] = i * width;
      float* const sums = dy + dy_size + col * rows;
      const bool wraps = panel + 1 == panels.count;
      const Block& coming = wraps ? next : block;
      routines().multiply(
          {.rows = rows,
           .cols = cols,
           .depth = block.count,
           .a = x,
           .a_rows = band_rows_.data(),
           .a_depth = block_rows_.data(),
           .b = dy,
           .partial = has_sums ? sums : nullptr,
           .c = next.count > 0 ? sums : task.result + col,
           .c_rows = next.count > 0 ? sum_rows : result_rows_.data(),
           .next = {next_x.take(x_share),
                    {task.dy + (wraps ? 0 : col + cols), coming.in_dy, coming.count, width}}});
    }
  }

  const Pass pass_;
  const Patches patches_;
  const Offsets corners_, elements_, outputs_;
  const Partition bands_, strips_;
  const int64_t parts_;
  const Partition slices_;
  const FilterSums sums_;
  const int64_t pitch_;  // Of the copy of x: an odd number of cache lines.
  const std::vector<int64_t> band_rows_, block_rows_, result_rows_;
};

}  // namespace

bool is_wide(const Pass& pass) { return pass.group_inputs() >= 32 && pass.batch > 0; }

Kernel wide_filter_gradient(const Pass& pass) {
  const auto kernel = std::make_shared<const WideGradient>(pass);
  return {[=](const Launch& launch) { kernel->run(launch); }, kernel->workspace()};
}

}  // namespace doppio::cpu
