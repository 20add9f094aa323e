#include "backends/cpu/conv/product.hpp"

#include <algorithm>
#include <numeric>

#include "core/parallel.hpp"

namespace doppio::cpu {
namespace {

constexpr int kMaxRows = Offsets::kRamp;
static_assert(kMaxRows * kMaxPanel <= kMaxSums);
constexpr int kMaxDepth = 256;
/// The tallest tiles of all widths divide it, and so do pooling's four rows.
constexpr int kRowUnit = 24;
/// Less work than so many multiply-adds is not worth handing to another thread.
constexpr int64_t kGrain = 1 << 17;
/// A b of so many floats stays in the level 2 cache.
constexpr int64_t kSmallB = 64 << 10;
/// Where zeros are skipped, each block of rows copies b anew. For fewer than these, that shows.
constexpr int kFewRows = 48;

}  // namespace

/// A task computes one block of rows for one panel or sheaf, in steps along the depth.
struct Multiplier::Step {
  MultiplyJob job;
  GatherJob packing;  ///< Of b, unless it is packed already.
  Sheaf sheaf;        ///< Stands for b where zeros are skipped.
  bool is_last, has_new_a;
  int64_t a_rows[kMaxRows], c_rows[kMaxRows], residual_rows[kMaxRows];
  int64_t a_depth[kMaxDepth], b_depth[kMaxDepth];
};

Multiplier::Multiplier(Product product, Options options)
    : product_(std::move(product)), options_(options) {
  const int64_t rows = product_.a_rows.size(), depth = product_.a_depth.size();
  const int threads = thread_count();
  slices_ = Partition::by_count(depth, options.slices);
  for (int64_t slice = 0; slice < slices_.count; ++slice) {
    // A block of b that is packed on the way should stay in the nearest cache.
    const int most = options.packed ? kMaxDepth : kMaxDepth / 2;
    steps_.push_back(Partition::by_size(slices_.length(slice), most, routines().lanes));
  }
  distant_a_ = is_distant(product_.groups * rows * depth);

  int64_t limit = kMaxRows;
  if (options.packed && options.division == Division::rows) {
    streams_a_ = distant_a_ && depth * product_.cols <= kSmallB &&
                 product_.cols > routines().lanes && product_.a_depth.is_dense() &&
                 product_.a_rows.is_spaced_by(depth);
    // The level 2 cache should keep a block of a while the panels pass, and what is streamed.
    const int64_t floats = streams_a_ ? 24 << 10 : 48 << 10;
    limit = std::clamp<int64_t>(floats / std::max<int64_t>(depth, 1), 4 * kRowUnit, kMaxRows);
  }
  const int64_t unit = rows > 8 * kMaxRows ? kRowUnit : 4;
  int64_t blocks = Partition::by_size(rows, limit, unit).count;
  const int64_t copies = slices_.count * product_.groups;
  if (options.division == Division::rows) {
    if (copies == 1) blocks = round_up(blocks, threads);
    panels_ = Partition::panels(product_.cols);
  } else {
    panels_ = Partition::panels(product_.cols, copies * blocks);
  }
  blocks = std::max(blocks, ceil_div(threads, copies * panels_.count));
  blocks_ = Partition::by_count(rows, blocks, unit);

  distant_b_ = is_distant(product_.groups * depth * product_.cols);
  distant_c_ = is_distant(copies * product_.c_rows.size() * product_.cols);
  b_cols_ = progression(panels_.size, product_.b_step);
  if (options.packed && options.multiply == routines().multiply && product_.a_depth.is_dense() &&
      Sheaves::suit(rows, product_.cols, depth)) {
    plan_for_zeros();
  }
}

void Multiplier::plan_for_zeros() {
  const int threads = thread_count();
  sparse_division_ = blocks_.total < kFewRows * threads ? Division::cols : options_.division;
  const bool by_rows = sparse_division_ == Division::rows;
  sheaves_.emplace(panels_, slices_.total, by_rows ? 1 : threads);
  const int64_t across = by_rows ? 1 : product_.groups * sheaves_->columns().count;
  int64_t blocks = ceil_div(blocks_.total, sheaves_->max_rows());
  if (by_rows || across * blocks < 4 * threads)
    blocks = round_up(blocks, threads / std::gcd(across, threads));
  sparse_blocks_ = Partition::by_count(blocks_.total, blocks);
}

void Multiplier::consider_zeros(Operands& operands, const Partition& blocks) const {
  operands.skips_zeros =
      !operands.epilogue.pooled &&
      is_sparser_than(sheaves_->break_even(blocks.size), operands.a, product_.a_rows,
                      operands.first_row, blocks.total, slices_.total);
  if (operands.skips_zeros) operands.blocks = blocks;
}

const Partition& Multiplier::columns(const Operands& operands) const {
  return operands.skips_zeros ? sheaves_->columns() : panels_;
}

int64_t Multiplier::count_tasks(const Operands& operands) const {
  if (operands.blocks.total * product_.cols == 0) return 0;
  return slices_.count * product_.groups * columns(operands).count * operands.blocks.count;
}

size_t Multiplier::packed_bytes() const {
  return packed_offset(product_.groups, 0, 0) * sizeof(float);
}

int64_t Multiplier::packed_offset(int64_t group, int64_t panel, int64_t k) const {
  return (group * padded(product_.cols) + panels_.first(panel)) * slices_.total +
         k * padded(panels_.length(panel));
}

GatherJob Multiplier::packing(const float* b, int64_t group, int64_t panel, int64_t k, int depth,
                              int64_t* offsets, float* to) const {
  const int cols = panels_.length(panel), width = padded(cols);
  return {.rows = depth,
          .cols = cols,
          .from = b + group * product_.b_group + panels_.first(panel) * product_.b_step,
          .row_offsets = product_.b_depth.list(k, depth, offsets),
          .step = product_.b_step,
          .to = to,
          .pitch = width,
          .width = width};
}

void Multiplier::pack(const float* b, float* packed) const {
  const Partition steps = Partition::by_size(slices_.total, kMaxDepth, routines().lanes);
  parallel_for(product_.groups * panels_.count * steps.count, 2, [&](int64_t first, int64_t last) {
    int64_t offsets[kMaxDepth];
    for (int64_t task = first; task < last; ++task) {
      int64_t group = task;
      const int64_t step = take_digit(group, steps.count), panel = take_digit(group, panels_.count);
      const int64_t k = steps.first(step);
      routines().gather(packing(b, group, panel, k, steps.length(step), offsets,
                                packed + packed_offset(group, panel, k)));
    }
  });
}

/// Fills in step `index` of a task, but for the addresses of scratch memory.
void Multiplier::prepare(const Operands& operands, int64_t task, int64_t index, Step& step) const {
  const Partition &blocks = operands.blocks, &panels = columns(operands);
  const bool by_rows =
      (operands.skips_zeros ? sparse_division_ : options_.division) == Division::rows;
  int64_t block = by_rows ? 0 : take_digit(task, blocks.count);
  const int64_t panel = take_digit(task, panels.count), group = take_digit(task, product_.groups);
  if (by_rows) block = take_digit(task, blocks.count);
  const int64_t slice = task;

  const Partition& steps = steps_[slice];
  const int64_t row = operands.first_row + blocks.first(block);
  const int64_t k = slices_.first(slice) + steps.first(index);
  const int rows = blocks.length(block), cols = panels.length(panel), depth = steps.length(index);
  step.is_last = index + 1 == steps.count;
  step.has_new_a = !by_rows || panel == 0 || !options_.packed;
  MultiplyJob& job = step.job;
  job = {.rows = rows, .cols = cols, .depth = depth, .a = operands.a + group * product_.a_group};
  job.a_rows = product_.a_rows.list(row, rows, step.a_rows, job.a);
  job.a_depth = product_.a_depth.list(k, depth, step.a_depth, job.a);
  if (streams_a_ && !operands.skips_zeros && operands.distance == Distance::by_size) {
    const int64_t pitch = slices_.total, turn = panel * steps.count + index;
    const int64_t share = ceil_div(blocks.length(block + 1) * pitch, panels_.count * steps.count);
    job.stream = {operands.a + (row + rows) * pitch + turn * share, share};
  }
  if (operands.skips_zeros) {
    step.sheaf = sheaves_->of(operands.b + packed_offset(group, 0, 0), panel, k);
  } else if (options_.packed) {
    job.b = operands.b + packed_offset(group, panel, k);
  } else {
    step.packing = packing(operands.b, group, panel, k, depth, step.b_depth, nullptr);
  }
  if (!step.is_last) {
    for (int64_t i = 0, width = padded(cols); i < rows; ++i) step.c_rows[i] = i * width;
    job.c_rows = step.c_rows;
    return;
  }
  const int64_t col = group * product_.cols + panels.first(panel);
  const int merged = operands.epilogue.pooled ? 4 : 1;
  job.c = operands.c + slice * blocks.total * product_.groups * product_.cols + col;
  job.c_rows = product_.c_rows.list(row / merged, rows / merged, step.c_rows, job.c);
  job.epilogue = operands.epilogue.from(col);
  if (const float*& residual = job.epilogue.residual) {
    job.residual_rows = product_.residual_rows.list(row, rows, step.residual_rows, residual);
  }
}

void Multiplier::look_ahead(const Step& step, Distance distance, MultiplyJob& job) const {
  const MultiplyJob& next = step.job;
  const bool has_stream = job.stream.length > 0;
  if (options_.packed && !has_stream) job.stream = {next.b, next.depth * padded(next.cols)};
  if (distance == Distance::near) return;
  if (distant_a_ && !has_stream && step.has_new_a && next.depth > 0) {
    if (product_.a_depth.is_dense()) {
      job.next[0] = {next.a + next.a_depth[0], next.a_rows, next.rows, next.depth};
    } else if (product_.a_rows.is_dense()) {
      job.next[0] = {next.a + next.a_rows[0], next.a_depth, next.depth, next.rows};
    }
  }
  if (const GatherJob& b = step.packing; !options_.packed && distant_b_ && b.rows > 0) {
    job.next[1] = b.step == 1
                      ? Stretches{b.from, b.row_offsets, b.rows, b.cols}
                      : Stretches{b.from + b.row_offsets[0], b_cols_.data(), b.cols, b.rows};
  }
  if (distant_c_ && step.is_last) {
    if (next.epilogue.residual)
      job.next[1] = {next.epilogue.residual, next.residual_rows, next.rows, next.cols};
    job.next[2] = {next.c, next.c_rows, next.epilogue.pooled ? next.rows / 4 : next.rows,
                   next.cols};
  }
}

void Multiplier::run_tasks(const Operands& operands, int64_t first, int64_t last) const {
  alignas(64) float partial[kMaxSums], b_block[kMaxDepth * kMaxPanel];
  Step steps[2], *step = &steps[0], *next = &steps[1];
  const int64_t tasks = count_tasks(operands);
  prepare(operands, first, 0, *step);
  for (int64_t task = first, index = 0; task < last; std::swap(step, next)) {
    MultiplyJob& job = step->job;
    if (index++ > 0) job.partial = partial;
    if (step->is_last) {
      ++task;
      index = 0;
    } else {
      job.c = partial;
    }
    // The task after the last is likely to be this thread's too.
    const bool has_next = task < tasks;
    if (has_next) prepare(operands, task, index, *next);
    if (operands.skips_zeros) {
      routines().multiply_sparse(job, step->sheaf, has_next ? next->sheaf : Sheaf());
      continue;
    }
    if (has_next) look_ahead(*next, operands.distance, job);
    if (!options_.packed) {
      job.b = step->packing.to = b_block;
      routines().gather(step->packing);
    }
    options_.multiply(job);
  }
}

void Multiplier::run(const float* a, const float* b, float* c, const Epilogue& epilogue) const {
  Operands operands{a, b, c, epilogue, blocks_};
  if (sheaves_) consider_zeros(operands, sparse_blocks_);
  const int64_t work =
      operands.blocks.size * padded(columns(operands).size) * (slices_.size + 1) + 1;
  parallel_for(count_tasks(operands), ceil_div(kGrain, work),
               [&](int64_t first, int64_t last) { run_tasks(operands, first, last); });
}

void Multiplier::run_rows(const float* a, const float* b, float* c, const Epilogue& epilogue,
                          int64_t first, int64_t count) const {
  const Partition blocks = Partition::by_size(count, kMaxRows, 4);
  Operands operands{a, b, c, epilogue, blocks, first, Distance::near};
  if (sheaves_) consider_zeros(operands, Partition::by_size(count, sheaves_->max_rows()));
  run_tasks(operands, 0, count_tasks(operands));
}

}  // namespace doppio::cpu
