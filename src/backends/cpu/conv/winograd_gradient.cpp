#include <algorithm>
#include <memory>

#include "backends/cpu/conv/filter_sums.hpp"
#include "backends/cpu/conv/partition.hpp"
#include "backends/cpu/conv/scratch.hpp"
#include "backends/cpu/conv/tiling.hpp"
#include "backends/cpu/conv/winograd.hpp"
#include "core/parallel.hpp"

namespace doppio::cpu {
namespace {

constexpr int kMaxTileBand = 128;
constexpr int kMaxPanels = kMaxPanel / 8;  // In a strip.
constexpr int kBlock = 64;                 // In tiles.

/// Transforms x and dy, sums their products over the tiles, and transforms the sums back once.
/// A task owns a band of input channels and a strip of output channels, for one sheet of the filter
/// and a slice of the tiles.
class WinogradGradient {
 public:
  WinogradGradient(const Pass& pass, const Winograd& algorithm)
      : pass_(pass),
        algorithm_(algorithm),
        tiling_(pass, algorithm),
        bands_(Partition::by_size(pass.group_inputs(), kMaxTileBand, routines().lanes)),
        strips_(Partition::by_size(pass.group_outputs(), kMaxPanel, routines().panel)),
        parts_(pass.groups * pass.window.depth.size * bands_.count * strips_.count),
        slices_(Partition::by_count(tiling_.count(), ceil_div(2 * thread_count(), parts_))),
        sums_(pass, slices_.count) {}

  size_t workspace() const { return sums_.bytes(); }

  void run(const Launch& launch) const {
    parallel_for(slices_.count * parts_, 1, [&](int64_t first, int64_t last) {
      for (int64_t task = first; task < last; ++task) run_task(launch, task);
    });
    sums_.reduce(static_cast<float*>(launch.workspace), launch.out<float>());
  }

 private:
  /// A task's channels, and its memory: the transformed x, and for each panel the transformed dy
  /// and the sums.
  struct Part {
    const float *x, *dy;
    int rows, sheet;
    Partition panels;
    Planes inputs, outputs, products;
    float* memory;

    float* transformed_dy(int64_t panel) const {
      return memory + inputs.size() + panel * (outputs.size() + products.size());
    }
    float* sums(int64_t panel) const { return transformed_dy(panel) + outputs.size(); }
  };

  void run_task(const Launch& launch, int64_t task) const {
    const int64_t strip = take_digit(task, strips_.count), band = take_digit(task, bands_.count);
    const int sheet = take_digit(task, pass_.window.depth.size);
    const int64_t group = take_digit(task, pass_.groups), slice = task;
    const int rows = bands_.length(band);
    const int64_t output = group * strips_.total + strips_.first(strip);
    const Partition blocks = Partition::by_size(slices_.length(slice), kBlock);
    const Partition panels = Partition::panels(strips_.length(strip));
    Part part{.x = launch.in<float>(0) + group * bands_.total + bands_.first(band),
              .dy = launch.in<float>(1) + output,
              .rows = rows,
              .sheet = sheet,
              .panels = panels,
              .inputs = {algorithm_, blocks.size, rows},
              .outputs = {algorithm_, blocks.size, panels.size},
              .products = {algorithm_, rows, panels.size}};
    part.memory = thread_scratch(part.inputs.size() +
                                 panels.count * (part.outputs.size() + part.products.size()));
    for (int64_t block = 0; block < blocks.count; ++block) {
      const int64_t first = slices_.first(slice) + blocks.first(block);
      spread(part, first, blocks.length(block));
      multiply(part, first, blocks.length(block), blocks.length(block + 1), block > 0);
    }

    const int taps = pass_.window.taps();
    const int64_t weight = bands_.first(band) * taps + sheet * algorithm_.taps();
    float* const to = static_cast<float*>(launch.workspace) + slice * sums_.slice_size() +
                      weight * pass_.out_channels + output;
    Square squares[kMaxTileBand];
    const TransformJob job = tiling_.filters(rows, taps, pass_.out_channels, squares);
    for (int64_t panel = 0; panel < panels.count; ++panel) {
      algorithm_.collect_filter(narrowed(part.products, job, panels.length(panel)),
                                part.sums(panel), to + panels.first(panel));
    }
  }

  /// A panel's rows lie densely, even if it is narrower than the planes have room for.
  static TransformJob narrowed(const Planes& planes, TransformJob job, int channels) {
    job = planes.attach(job, channels);
    job.pitch = padded(channels);
    return job;
  }

  void spread(const Part& part, int64_t first, int tiles) const {
    Square squares[Tiling::kMaxTiles];
    const TransformJob inputs = tiling_.inputs(first, tiles, part.sheet, squares);
    algorithm_.spread_input(part.inputs.attach(inputs, part.rows), part.x, part.memory);
    const TransformJob job = tiling_.outputs(first, tiles, squares);
    for (int64_t panel = 0; panel < part.panels.count; ++panel) {
      algorithm_.spread_output(narrowed(part.outputs, job, part.panels.length(panel)),
                               part.dy + part.panels.first(panel), part.transformed_dy(panel));
    }
  }

  /// Meanwhile fetches the `coming` tiles.
  void multiply(const Part& part, int64_t first, int tiles, int coming, bool adds) const {
    int64_t x_offsets[Tiling::kMaxStretches], dy_offsets[Tiling::kMaxStretches];
    Stretches next_x = tiling_.new_inputs(first + tiles, coming, part.x, part.rows, x_offsets);
    Stretches next_dy =
        tiling_.new_outputs(first + tiles, coming, part.dy, part.panels.total, dy_offsets);
    const int calls = part.products.count * part.panels.count;
    const int x_share = ceil_div(next_x.count, calls), dy_share = ceil_div(next_dy.count, calls);
    int64_t a_depth[Tiling::kMaxTiles], c_rows[kMaxPanels][kMaxTileBand];
    for (int i = 0; i < tiles; ++i) a_depth[i] = i * part.inputs.pitch;
    for (int64_t panel = 0; panel < part.panels.count; ++panel) {
      const int64_t width = padded(part.panels.length(panel));
      for (int i = 0; i < part.rows; ++i) c_rows[panel][i] = i * width;
    }
    for (int point = 0; point < part.products.count; ++point) {
      for (int64_t panel = 0; panel < part.panels.count; ++panel) {
        float* const sums = part.sums(panel) + point * part.products.stride;
        routines().multiply({.rows = part.rows,
                             .cols = static_cast<int>(padded(part.panels.length(panel))),
                             .depth = tiles,
                             .a = part.memory + point * part.inputs.stride,
                             .a_rows = band_rows_.data(),
                             .a_depth = a_depth,
                             .b = part.transformed_dy(panel) + point * part.outputs.stride,
                             .partial = adds ? sums : nullptr,
                             .c = sums,
                             .c_rows = c_rows[panel],
                             .stream = {sums + part.products.stride, part.products.stride},
                             .next = {next_x.take(x_share), next_dy.take(dy_share)}});
      }
    }
  }

  const Pass pass_;
  const Winograd& algorithm_;
  const Tiling tiling_;
  const Partition bands_, strips_;
  const int64_t parts_;
  const Partition slices_;
  const FilterSums sums_;
  const std::vector<int64_t> band_rows_ = progression(kMaxTileBand, 1);
};

}  // namespace

Kernel winograd_filter_gradient(const Pass& pass, const Winograd& algorithm) {
  const auto kernel = std::make_shared<const WinogradGradient>(pass, algorithm);
  return {[=](const Launch& launch) { kernel->run(launch); }, kernel->workspace()};
}

}  // namespace doppio::cpu
