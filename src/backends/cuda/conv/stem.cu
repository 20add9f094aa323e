// Convolution of a dense image with a few channels: the first layer of a net.
//
// Padding three channels to a multiplication's 16 would waste most of it. Instead a line of the
// image is a plain run of elements, and a cell's window is a few such runs, which the threads
// gather as 32-bit words. A cell holds up to 2x2 pixels of y, its phases, as extra columns of the
// product: that keeps windows on word boundaries, fills the 64 columns, and puts a pooling window
// in one thread.

#include "backends/cuda/conv/patch.cuh"
#include "backends/cuda/conv/tensor_map.hpp"

namespace doppio::cuda::conv {
namespace {

constexpr int kMaxChannels = 8;
constexpr int kMaxSlabs = 8;
/// The four lanes of a quad gather four neighbouring words.
constexpr int kQuadTerms = 8;
constexpr int kSlabQuads = kSlabTerms / kQuadTerms;
/// The copy engine wants lines and boxes to start on multiples of 16 bytes.
constexpr int kLineAlignment = 8;

/// The geometry of cells, and with it the order of the filter's terms and columns.
struct Cells {
  static constexpr int kColumns = 64;
  static constexpr int kPooledChannels = kColumns / 4;

  FilterView filter;
  Sweep rows, cols;
  int inputs, outputs;
  bool pooled;
  Extent phases;
  int phase_columns;  ///< Without pooling, the second phase's channels start at this column.
  int lead;           ///< Elements from the start of a patch to its first window.
  int run;            ///< Terms per line of a window.

  explicit Cells(const Convolution& conv)
      : filter(conv.filter),
        rows(conv.window.rows),
        cols(conv.window.cols),
        inputs(conv.in_channels),
        outputs(conv.out_channels),
        pooled(conv.pooled),
        phases{pooled ? 2 : 1,
               pooled || cols.stride * inputs % 2 == 1 || outputs <= kColumns / 2 ? 2 : 1},
        phase_columns(round_up(outputs, 8)),
        lead(-cols.pad * inputs & (kLineAlignment - 1)),
        run(round_up(lead % 2 + (cols.size + (phases.cols - 1) * cols.stride) * inputs,
                     kQuadTerms)) {}

  int lines() const { return rows.size + (phases.rows - 1) * rows.stride; }
  Extent count() const { return {rows.out / phases.rows, ceil_div(cols.out, phases.cols)}; }
  /// From one cell's window to the next, in lines and elements.
  Extent step() const { return {phases.rows * rows.stride, phases.cols * cols.stride * inputs}; }
  FilterShape shape() const {
    const int tiles = pooled ? ceil_div(outputs, kPooledChannels)
                             : ceil_div(phases.cols * phase_columns, kColumns);
    return {tiles, kColumns, ceil_div(lines() * run, kSlabTerms)};
  }

  struct Column {
    int phase, channel;
  };
  /// With pooling, a thread's 16 positions in a tile are the four phases of four channels.
  __device__ Column column(int position) const {
    if (pooled) {
      return {position % kColumns / 32 * 2 + position % 8 / 4,
              position / kColumns * kPooledChannels + position % 32 / 8 * 4 + position % 4};
    }
    const int phase = phases.cols == 2 && position >= phase_columns;
    return {phase, position - phase * phase_columns};
  }

  __device__ int index(int position, int first_term, int offset) const {
    const auto [phase, output] = column(position);
    const int down = first_term / run - phase / 2 * rows.stride;
    const int element = first_term % run + offset - lead % 2 - phase % 2 * cols.stride * inputs;
    const bool inside =
        down >= 0 && down < rows.size && element >= 0 && element < cols.size * inputs;
    if (!inside || output >= outputs) return -1;
    return filter.index(output, element % inputs, down * cols.size + element / inputs);
  }
};

struct Stem {
  static constexpr int kColumns = Cells::kColumns;
  static constexpr int kMaxGroups = 6;

  Cells cells;
  Extent count, step;
  Extent step_bytes;  ///< From one cell's window to the next in a patch.
  int slabs;
  int quad_offsets[kMaxSlabs][kSlabQuads];  ///< In bytes, from the start of a window.

  Stem(const Cells& geometry, int line_bytes)
      : cells(geometry),
        count(cells.count()),
        step(cells.step()),
        step_bytes{step.rows * line_bytes, step.cols * 2},
        slabs(cells.shape().slabs),
        quad_offsets{} {
    for (int term = 0; term < cells.lines() * cells.run; term += kQuadTerms) {
      quad_offsets[term / kSlabTerms][term % kSlabTerms / kQuadTerms] =
          term / cells.run * line_bytes + term % cells.run * 2 + cells.lead / 2 * 4;
    }
  }

  __device__ Cells::Column column(int position) const {
    return cells.column(blockIdx.x * kColumns + position);
  }
  [[maybe_unused]] __device__ int channel(int position) const { return column(position).channel; }

  __device__ void copy(Shared target, const CUtensorMap& x, Cell cell, Barrier& done) const {
    const int element = cell.col * step.cols - cells.cols.pad * cells.inputs - cells.lead;
    copy_box(target, x, {element, 0, cell.row * step.rows - cells.rows.pad, cell.image}, done);
  }

  template <class T>
  __device__ void multiply(Accumulator<T, kColumns>& sums, Shared patch, Matrix filter, int row,
                           int col) const {
    const int own = own_row(threadIdx.x / 32);
    const Shared window = patch + (row + own / kBlockSide) * step_bytes.rows +
                          (col + own % kBlockSide) * step_bytes.cols + threadIdx.x % 4 * 4;
    __builtin_assume(slabs > 0);
#pragma unroll 1
    for (int slab = 0; slab < slabs; ++slab) {
      uint32_t words[kSlabSteps][2][2];
      DOPPIO_UNROLL
      for (int quad = 0; quad < kSlabQuads; ++quad) {
        const Shared upper = window + quad_offsets[slab][quad];
        words[quad / 2][quad % 2][0] = read<uint32_t>(upper);
        words[quad / 2][quad % 2][1] = read<uint32_t>(upper + step_bytes.rows);
      }
      begin_products();
      DOPPIO_UNROLL
      for (int i = 0; i < kSlabSteps; ++i) {
        sums.multiply(words[i], filter + slab * kColumns * kSlabRowBytes + i * kStepBytes,
                      i > 0 || slab > 0);
      }
      commit_products();
      await_products<0>();
    }
  }

  template <class T>
  __device__ Cell aim(const Output&, Cell cell) const {
    return cell;
  }

  template <class T>
  __device__ void store(const Output& output, const float* biases,
                        const Accumulator<T, kColumns>& sums, Cell cell) const {
    if (cells.pooled) {
      const int position = own_channel(0);
      DOPPIO_UNROLL
      for (int row = 0; row < 2; ++row) {
        float values[4];
        DOPPIO_UNROLL
        for (int c = 0; c < 4; ++c) {
          values[c] = fmaxf(fmaxf(sums(row, 0, c), sums(row, 0, c + 4)),
                            fmaxf(sums(row, 1, c), sums(row, 1, c + 4)));
        }
        output.write(output.activate<T>(values, biases + position),
                     pixel(cell.image, cell.row + row, cell.col, count.cols), channel(position));
      }
      return;
    }
    DOPPIO_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int position = own_channel(i / 2);
      const auto [phase, channel] = column(position);
      float values[8];
      DOPPIO_UNROLL
      for (int c = 0; c < 8; ++c) values[c] = sums(i % 2, i / 2, c);
      const int col = cell.col * cells.phases.cols + phase;
      output.write(output.activate<T>(values, biases + position),
                   pixel(cell.image, cell.row + i % 2, col, cells.cols.out), channel);
    }
  }

  __device__ int pixel(int image, int row, int col, int width) const {
    return row < count.rows && col < width ? (image * count.rows + row) * width + col : kNoPixel;
  }
};

/// Copies lines of `length` elements to a pitch of `pitch`. A block copies one.
__global__ void align_lines(const uint16_t* x, uint16_t* aligned, int length, int pitch) {
  release_next_kernel();
  wait_for_earlier_kernels();
  x += size_t{blockIdx.x} * length;
  aligned += size_t{blockIdx.x} * pitch;
#pragma unroll 4
  for (int i = threadIdx.x; i < length; i += blockDim.x) aligned[i] = __ldcg(x + i);
}

Kernel build(const Convolution& conv, const PatchSchedule& schedule, const Cells& cells,
             Extent patch) {
  const int length = cells.cols.in * cells.inputs;
  const int pitch = round_up(length, kLineAlignment);
  const auto describe = [=](const Launch& launch) {
    const Pixels lines{length, 1, cells.rows.in, conv.batch, pitch};
    const void* x = pitch == length ? launch.inputs[0] : launch.workspace;
    return box_map(x, lines, {patch.cols, 1, patch.rows}, false);
  };
  Kernel kernel = build_patches(conv, schedule, Stem(cells, patch.cols * 2), cells, describe);
  if (pitch == length) return kernel;

  const int lines = conv.batch * cells.rows.in;
  kernel.workspace = sizeof(uint16_t) * lines * pitch;
  kernel.run = [=, align = Launcher(align_lines, lines, 128),
                convolve = kernel.run](const Launch& launch) {
    align(launch, launch.in<uint16_t>(0), static_cast<uint16_t*>(launch.workspace), length, pitch);
    convolve(launch);
  };
  return kernel;
}

}  // namespace

void offer_stem(const Convolution& conv, Offers& offers) {
  if (conv.in_channels > kMaxChannels || conv.in_pitch != conv.in_channels || conv.reads_beside() ||
      conv.window.rows.dilation != 1 || conv.window.cols.dilation != 1) {
    return;
  }
  const Cells cells(conv);
  const FilterShape filter = cells.shape();
  if (filter.slabs > kMaxSlabs) return;
  for (const Extent tile : kTiles) {
    const int elements = cells.lead / 2 * 2 + (tile.cols - 1) * cells.step().cols + cells.run;
    const Extent patch{(tile.rows - 1) * cells.step().rows + cells.lines(),
                       round_up(elements, kLineAlignment)};
    if (std::max(patch.rows, patch.cols) > kMaxBoxSide) continue;
    const int bytes = patch.rows * patch.cols * 2;
    for (const PatchSchedule& schedule :
         patch_schedules(conv, conv.batch, cells.count(), tile, filter, bytes, round_up(bytes, 128),
                         Stem::kMaxGroups)) {
      offers.push_back(
          {{schedule.name("stem"), [=] { return build(conv, schedule, cells, patch); }},
           estimate_cycles(conv, schedule.workload(filter.slabs * kSlabSteps, false))});
    }
  }
}

}  // namespace doppio::cuda::conv
