#include "backends/cpu/conv/amx.hpp"

#include <algorithm>
#include <memory>

#include "backends/cpu/conv/bf16.hpp"
#include "backends/cpu/conv/patches.hpp"
#include "backends/cpu/conv/scratch.hpp"
#include "core/parallel.hpp"

// A matrix unit wants evenly spaced rows, so each thread copies a block of patches to memory of its
// own, and rounds them on the way. The usual inner loop then finishes the sums.
namespace doppio::cpu {
namespace {

constexpr int kRunTerms = kAmxSide / 2;
/// So many steps of a panel stay in the nearest cache while the rows pass.
constexpr int kMostSteps = 16;
constexpr int kShortBlock = 2 * kAmxSide, kTallBlock = 7 * kAmxSide, kMostPanels = 16;

/// The terms of a window's sum, tap by tap, cut into runs that lie side by side in the input.
struct Terms {
  std::vector<Run> runs;
  std::vector<int> weights;  ///< For each lane of each run, its index in the filter, or -1.

  Terms(const Pass& pass, const Offsets& elements) {
    std::vector<int64_t> buffer(elements.size());
    const int64_t* offsets = elements.list(0, elements.size(), buffer.data());
    const int taps = pass.window.taps();
    int lanes = kRunTerms;
    for (int tap = 0; tap < taps; ++tap) {
      for (int weight = tap; weight < elements.size(); weight += taps, ++lanes) {
        if (lanes == kRunTerms || offsets[weight] != runs.back().offset + lanes) {
          begin_run(offsets[weight]);
          lanes = 0;
        }
        runs.back().mask |= 1 << lanes;
        weights.end()[lanes - kRunTerms] = weight;
      }
    }
    if (runs.size() % 2 != 0) begin_run(0);
  }

  void begin_run(int64_t offset) {
    runs.push_back({offset, 0});
    weights.resize(weights.size() + kRunTerms, -1);
  }
};

/// A task takes a block of rows through a span of panels, one part of the depth after the other.
class AmxConvolution {
 public:
  explicit AmxConvolution(const Pass& pass)
      : pass_(pass),
        patches_(pass),
        terms_(pass, patches_.elements()),
        corners_(patches_.corners()),
        c_rows_(output_pixels(pass)),
        residual_rows_(pixels(pass, pass.unpooled())),
        panels_(ceil_div(pass.group_outputs(), kAmxSide)),
        depths_(Partition::by_size(std::ssize(terms_.runs) / 2, kMostSteps)) {
    // Each block reads the whole filter, and each span the whole input.
    const int64_t filter = packed_offset(1, 0, 0);
    const int64_t input = pass.batch * pass.window.in_pixels() * pass.group_inputs();
    streams_filter_ = filter > std::min<int64_t>(input, 256 << 10);
    const int threads = thread_count();
    const int64_t rows = corners_.size();
    int64_t blocks = ceil_div(rows, streams_filter_ ? kTallBlock : kShortBlock);
    if (blocks > 1 && pass.groups == 1) blocks = round_up(blocks, threads);
    blocks_ = Partition::by_count(rows, blocks, kAmxSide);
    const int64_t sharers = ceil_div(threads, pass.groups * blocks_.count);
    spans_ = Partition::by_count(panels_, round_up(ceil_div(panels_, kMostPanels), sharers));
  }

  size_t workspace() const { return patches_.workspace(); }
  size_t packed_bytes() const { return packed_offset(pass_.groups, 0, 0) * sizeof(float); }

  void pack(const float* filter, float* packed) const {
    parallel_for(pass_.groups * panels_, 1, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) pack_panel(filter, i / panels_, i % panels_, packed);
    });
  }

  void run(const Launch& launch) const {
    const float* x = patches_.prepare(launch.in<float>(0), static_cast<float*>(launch.workspace));
    parallel_for(pass_.groups * blocks_.count * spans_.count, 1, [&](int64_t first, int64_t last) {
      amx_routines()->acquire();
      for (int64_t task = first; task < last; ++task) run_task(launch, x, blocks_, 0, task);
      amx_routines()->release();
    });
  }

  void run_lines(const Launch& launch, Lines lines) const {
    const int64_t width = pass_.window.cols.out;
    const Partition blocks = Partition::by_size(lines.count() * width, kTallBlock, kAmxSide);
    const int64_t own = scratch_for(blocks.size);
    float* const scratch = thread_scratch(own + patches_.scratch_for(lines));
    const float* x = patches_.prepare(launch.in<float>(0), lines, scratch + own);
    amx_routines()->acquire();
    for (int64_t task = 0; task < pass_.groups * blocks.count * spans_.count; ++task) {
      run_task(launch, x, blocks, lines.first * width, task);
    }
    amx_routines()->release();
  }

 private:
  /// A task's rows, as offsets into the tensors.
  struct Block {
    int rows;
    const int64_t *corners, *c_rows, *residual_rows;
  };

  int64_t packed_offset(int64_t group, int64_t depth, int64_t panel) const {
    return ((group * depths_.total + depths_.first(depth)) * panels_ +
            panel * depths_.length(depth)) *
           kAmxStepFloats;
  }

  int cols_of(int64_t panel) const {
    return static_cast<int>(std::min<int64_t>(kAmxSide, pass_.group_outputs() - panel * kAmxSide));
  }

  void pack_panel(const float* filter, int64_t group, int64_t panel, float* packed) const {
    filter += group * pass_.filter.group + panel * kAmxSide * pass_.filter.output;
    for (int64_t depth = 0; depth < depths_.count; ++depth) {
      // As [step][half of the panel][term][column].
      std::vector<float> tiles(depths_.length(depth) * kAmxSide * kAmxSide);
      const int* weights = terms_.weights.data() + depths_.first(depth) * kAmxSide;
      for (int col = 0; col < cols_of(panel); ++col) {
        for (int64_t term = 0; term < depths_.length(depth) * kAmxSide; ++term) {
          if (weights[term] < 0) continue;
          const int64_t tile = term / kAmxSide * 2 + col / kRunTerms;
          tiles[(tile * kAmxSide + term % kAmxSide) * kRunTerms + col % kRunTerms] =
              filter[col * pass_.filter.output + weights[term]];
        }
      }
      pair_rows(tiles.data(), std::ssize(tiles) / kRunTerms, kRunTerms,
                packed + packed_offset(group, depth, panel));
    }
  }

  /// An odd number of cache lines from row to row spreads a tile over the cache's sets.
  int64_t patch_pitch() const { return (depths_.size | 1) * kCacheLine; }

  /// A task's rounded patches and its sums, which it keeps for each panel if it is to add to them.
  int64_t scratch_for(int64_t rows) const {
    const int64_t sums = depths_.count > 1 ? spans_.size : 1;
    return round_up(rows, kAmxSide) * (patch_pitch() + sums * kAmxSide);
  }

  /// The blocks count from `first_row`.
  void run_task(const Launch& launch, const float* x, const Partition& blocks, int64_t first_row,
                int64_t task) const {
    const int64_t span = take_digit(task, spans_.count), index = take_digit(task, blocks.count);
    const int64_t group = task, row = first_row + blocks.first(index);
    const int rows = static_cast<int>(blocks.length(index)), merged = pass_.pooled ? 4 : 1;
    int64_t lists[3][kTallBlock];
    const Block block{rows, corners_.list(row, rows, lists[0]),
                      c_rows_.list(row / merged, rows / merged, lists[1]),
                      pass_.has_residual ? residual_rows_.list(row, rows, lists[2]) : nullptr};

    const int64_t height = round_up(rows, kAmxSide), pitch = patch_pitch();
    const int64_t sums_step = depths_.count > 1 ? height * kAmxSide : 0;
    float* const a = thread_scratch(scratch_for(rows));
    const int64_t first = spans_.first(span), last = first + spans_.length(span);
    const auto b_at = [&](int64_t depth, int64_t panel) -> Stretch {
      return {launch.in<float>(1) + packed_offset(group, depth, panel),
              depths_.length(depth) * kAmxStepFloats};
    };
    for (int64_t depth = 0; depth < depths_.count; ++depth) {
      const int steps = static_cast<int>(depths_.length(depth));
      amx_routines()->round_patches({rows, steps, x + group * pass_.group_inputs(), block.corners,
                                     &terms_.runs[2 * depths_.first(depth)], a, pitch});
      for (int64_t panel = first; panel < last; ++panel) {
        float* const sums = a + height * pitch + (panel - first) * sums_step;
        const Stretch next = panel + 1 < last ? b_at(depth, panel + 1) : b_at(depth + 1, first);
        amx_routines()->multiply({rows, cols_of(panel), steps, a, pitch, b_at(depth, panel).start,
                                  sums, depth > 0, streams_filter_ ? next : Stretch{}});
        if (depth + 1 == depths_.count) finish(launch, block, group, panel, sums);
      }
    }
  }

  /// A product with no depth adds the sums to the bias, and applies the rest of the epilogue.
  void finish(const Launch& launch, const Block& block, int64_t group, int64_t panel,
              const float* sums) const {
    const int64_t col = group * pass_.group_outputs() + panel * kAmxSide;
    MultiplyJob job{.rows = block.rows,
                    .cols = cols_of(panel),
                    .depth = 0,
                    .a = sums,
                    .a_rows = block.corners,
                    .a_depth = block.corners,
                    .b = sums,
                    .partial = sums,
                    .c = launch.out<float>() + col,
                    .c_rows = block.c_rows,
                    .epilogue = pass_.epilogue(launch).from(col),
                    .residual_rows = block.residual_rows};
    if (panel + 1 < panels_ && is_distant(c_rows_.size() * pass_.out_channels)) {
      job.next[0] = {job.c + kAmxSide, job.c_rows, pass_.pooled ? job.rows / 4 : job.rows,
                     kAmxSide};
      if (const float* residual = job.epilogue.residual) {
        job.next[1] = {residual + kAmxSide, job.residual_rows, job.rows, kAmxSide};
      }
    }
    routines().multiply(job);
  }

  Pass pass_;
  Patches patches_;
  Terms terms_;
  Offsets corners_, c_rows_, residual_rows_;
  int64_t panels_;
  Partition depths_, blocks_, spans_;
  bool streams_filter_;
};

}  // namespace

bool suits_amx(const Pass& pass) {
  return pass.allow_bf16 && pass.constant_filter && pass.batch > 0 && amx_routines();
}

Kernel amx_convolution(const Pass& pass) {
  const auto convolution = std::make_shared<const AmxConvolution>(pass);
  const auto pack = [=](const Launch& launch) {
    convolution->pack(launch.in<float>(0), launch.out<float>());
  };
  const auto run_lines = [=](const Launch& launch, Lines lines) {
    convolution->run_lines(launch, lines);
  };
  return {[=](const Launch& launch) { convolution->run(launch); }, convolution->workspace(),
          Kernel::Packing{1, convolution->packed_bytes(), pack},
          pass.has_plain_lines() ? run_lines : LineRoutine()};
}

}  // namespace doppio::cpu
