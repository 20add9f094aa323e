#pragma once

#include <atomic>

#include "backends/portable/operands.hpp"

// Ops that move elements and do no arithmetic on them.
namespace doppio::portable {

struct Strided {
  Elements elements;
  std::vector<int64_t> strides;
  int64_t start = 0;
};

/// Copies square tiles, each read along `axes[along]` and written along `axes[0]`. The tiles of 32
/// neighbouring steps form a patch, so that a GPU moves whole cache lines at both ends.
template <class Executor>
void transpose(const Executor& executor, std::vector<Walk<2>::Axis> axes, size_t along, Elements x,
               Elements y) {
  constexpr int N = Executor::kLanes / 2, kPatchRows = 4, kPatchCols = 8;
  const int64_t rows = std::exchange(axes[0].extent, 1), x_pitch = axes[0].strides[1];
  const int64_t cols = std::exchange(axes[along].extent, 1), y_pitch = axes[along].strides[0];
  const Walk<2> matrices(axes, 1);
  const int64_t down = ceil_div(rows, N * kPatchRows), across = ceil_div(cols, N * kPatchCols);
  const Divisor by_down(down), by_across(across);
  const int64_t steps = matrices.steps() * down * across * kPatchRows * kPatchCols;
  executor.for_each(steps, [=] DOPPIO_BODY(int64_t step) {
    const int tile = static_cast<int>(step % (kPatchRows * kPatchCols));
    step /= kPatchRows * kPatchCols;
    const int64_t row = (by_down.take_from(step) * kPatchRows + tile / kPatchCols) * N;
    const int64_t col = (by_across.take_from(step) * kPatchCols + tile % kPatchCols) * N;
    if (row >= rows || col >= cols) return;
    const int height = static_cast<int>(rows - row < N ? rows - row : N);
    const int width = static_cast<int>(cols - col < N ? cols - col : N);
    const auto matrix = matrices.at(step);
    Lanes<N> lines[N];
    DOPPIO_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < height) lines[i] = x.load<N>(matrix.offset[1] + (row + i) * x_pitch + col, width);
    }
    DOPPIO_UNROLL
    for (int j = 0; j < N; ++j) {
      Lanes<N> column;
      DOPPIO_FOR_LANES(i, N) column[i] = lines[i][j];
      if (j < width) y.store(matrix.offset[0] + (col + j) * y_pitch + row, column, height);
    }
  });
}

template <class Executor>
void copy(const Executor& executor, const Shape& shape, const Strided& from, const Strided& to) {
  constexpr int N = Executor::kLanes;
  const std::vector axes = Walk<2>::merged_axes(shape, {to.strides, from.strides});
  const Elements x = from.elements.from(from.start), y = to.elements.from(to.start);
  for (size_t along = 1; along < axes.size(); ++along) {
    if (axes[0].strides[0] == 1 && axes[along].strides[1] == 1 &&
        std::min(axes[0].extent, axes[along].extent) >= 2 * N) {
      return transpose(executor, axes, along, x, y);
    }
  }
  const Walk<2> walk(axes, N);
  executor.for_each(walk.steps(), [=] DOPPIO_BODY(int64_t step) {
    const auto spot = walk.at(step);
    y.store(spot.offset[0], x.load<N>(spot.offset[1], spot.count, walk.lane_stride(1)), spot.count,
            walk.lane_stride(0));
  });
}

template <class Executor>
void run(const Executor& executor, const op::Permute& permute, const Operands& io) {
  const std::vector<int64_t> strides = io.input().strides();
  Strided from{io.in()};
  for (const int axis : permute.order) from.strides.push_back(strides[axis]);
  copy(executor, io.output().shape, from, {io.out(), io.output().strides()});
}

/// The planner may have placed some parts inside the whole already.
template <class Executor>
void run(const Executor& executor, const op::Concat& concat, const Operands& io) {
  Strided whole{io.out(), io.output().strides()};
  for (size_t i = 0; i < io.task.inputs.size(); ++i) {
    const Tensor& part = io.input(i);
    const bool in_place =
        part.wider_pitch != 0 &&
        io.launch.inputs[i] == io.launch.out<std::byte>() + whole.start * size_of(io.output().type);
    if (!in_place) copy(executor, part.shape, {io.in(i), part.strides()}, whole);
    whole.start += part.shape[concat.axis] * whole.strides[concat.axis];
  }
}

template <class Executor>
void run(const Executor& executor, const op::Split& split, const Operands& io) {
  Strided whole{io.in(), io.input().strides()};
  for (size_t i = 0; i < split.extents.size(); ++i) {
    if (io.out(i)) copy(executor, io.output(i).shape, whole, {io.out(i), io.output(i).strides()});
    whole.start += split.extents[i] * whole.strides[split.axis];
  }
}

template <class Executor>
void run(const Executor& executor, const op::Fit& /*op*/, const Operands& io) {
  constexpr int N = Executor::kLanes;
  const Tensor &from = io.input(), &to = io.output();
  const Elements x = io.in(), y = io.out();
  if (to.shape.count() < from.shape.count()) {
    return copy(executor, to.shape, {x, from.strides()}, {y, to.strides()});
  }
  // With such strides, a spot's offset is its index along one axis.
  const auto index_along = [&](int axis) {
    std::vector<int64_t> strides(to.shape.rank());
    if (axis < to.shape.rank()) strides[axis] = 1;
    return strides;
  };
  const Walk<4> walk(to.shape, {to.strides(), from.strides(), index_along(0), index_along(1)}, N);
  const std::array extents{from.shape[0], from.shape.rank() > 1 ? from.shape[1] : 1};
  executor.for_each(walk.steps(), [=] DOPPIO_BODY(int64_t step) {
    const auto spot = walk.at(step);
    int count = spot.count;
    DOPPIO_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t left = extents[axis] - spot.offset[2 + axis];
      if (left <= 0 || (left < count && walk.lane_stride(2 + axis) != 0)) {
        count = static_cast<int>(left);
      }
    }
    const Lanes<N> values =
        count > 0 ? x.load<N>(spot.offset[1], count, walk.lane_stride(1)) : Lanes<N>{};
    y.store(spot.offset[0], values, spot.count, walk.lane_stride(0));
  });
}

/// The row that an index names, or -1.
DOPPIO_INLINE int64_t row_at(float index, int64_t rows) {
  return index > -1 && index < static_cast<float>(rows) ? static_cast<int64_t>(index) : -1;
}

template <class Executor>
void run(const Executor& executor, const op::Gather& gather, const Operands& io) {
  const int64_t rows = io.input().shape[gather.axis];
  const int64_t width = io.input().shape.count_from(gather.axis + 1);
  const Divisor by_width(width), by_count(io.input(1).shape.count_from(gather.axis));
  const Elements tables = io.in(0), indices = io.in(1), y = io.out();
  executor.for_each(io.output().shape.count(), [=] DOPPIO_BODY(int64_t i) {
    int64_t table = i;
    const int64_t column = by_width.take_from(table), row = row_at(indices[table], rows);
    by_count.take_from(table);
    y.set(i, row < 0 ? 0 : tables[(table * rows + row) * width + column]);
  });
}

DOPPIO_INLINE void raise_atomically(int& place, int value) {
#ifdef __CUDA_ARCH__
  atomicMax(&place, value);
#else
  const std::atomic_ref shared(place);
  for (int seen = shared; seen < value && !shared.compare_exchange_weak(seen, value);) {
  }
#endif
}

/// The workspace holds the number of the last row that goes to each place.
template <class Executor>
void overwrite_rows(const Executor& executor, int axis, const Operands& io) {
  const Shape& shape = io.output().shape;
  const int64_t rows = shape[axis], width = shape.count_from(axis + 1);
  const Divisor by_width(width), by_count(io.input(1).shape.count_from(axis));
  const Elements x = io.in(0), indices = io.in(1), tables = io.out();
  auto* writers = static_cast<int*>(io.launch.workspace);
  executor.for_each(shape.count(0, axis + 1), [=] DOPPIO_BODY(int64_t i) { writers[i] = -1; });
  executor.for_each(io.input(1).shape.count(), [=] DOPPIO_BODY(int64_t i) {
    int64_t table = i;
    by_count.take_from(table);
    const int64_t row = row_at(indices[i], rows);
    if (row >= 0) raise_atomically(writers[table * rows + row], static_cast<int>(i));
  });
  executor.for_each(shape.count(), [=] DOPPIO_BODY(int64_t i) {
    int64_t row = i;
    const int64_t column = by_width.take_from(row);
    tables.set(i, writers[row] < 0 ? 0 : x[writers[row] * width + column]);
  });
}

template <class Executor>
void run(const Executor& executor, const op::Scatter& scatter, const Operands& io) {
  if (scatter.overwrites) return overwrite_rows(executor, scatter.axis, io);
  const Shape& shape = io.output().shape;
  const int64_t rows = shape[scatter.axis], width = shape.count_from(scatter.axis + 1);
  const int64_t count = io.input(1).shape.count_from(scatter.axis);
  const Elements x = io.in(0), indices = io.in(1), tables = io.out();
  executor.for_each(shape.count(), [=] DOPPIO_BODY(int64_t i) { tables.set(i, 0); });
  // A column has one owner, so the sums need no atomics and keep their order.
  executor.for_each(shape.with(scatter.axis, 1).count(), [=] DOPPIO_BODY(int64_t step) {
    const int64_t table = step / width, column = step % width;
    for (int64_t i = table * count; i < (table + 1) * count; ++i) {
      const int64_t row = row_at(indices[i], rows), at = (table * rows + row) * width + column;
      if (row >= 0) tables.set(at, tables[at] + x[i * width + column]);
    }
  });
}

template <class Executor>
void run(const Executor& executor, const op::TopK& top, const Operands& io) {
  const Shape& shape = io.input().shape;
  const int64_t choices = shape[top.axis];
  const int64_t inner = shape.count_from(top.axis + 1);
  const int64_t k = io.output().shape[top.axis];
  const Elements x = io.in(), indices = io.out(0), values = io.out(1);
  executor.for_each(shape.with(top.axis, 1).count(), [=] DOPPIO_BODY(int64_t item) {
    // As in Caffe, the later of two equal elements is the greater.
    float bound = kInfinity;
    int64_t bound_at = choices;
    for (int64_t rank = 0; rank < k; ++rank) {
      float best = -kInfinity;
      int64_t best_at = 0;
      for (int64_t at = 0; at < choices; ++at) {
        const float value = x[(item / inner * choices + at) * inner + item % inner];
        if (value >= best && (value < bound || (value == bound && at < bound_at))) {
          best = value;
          best_at = at;
        }
      }
      const int64_t to = (item / inner * k + rank) * inner + item % inner;
      indices.set(to, static_cast<float>(bound_at = best_at));
      bound = best;
      if (values) values.set(to, best);
    }
  });
}

template <class Executor>
void run(const Executor& executor, const op::Crops& /*crops*/, const Operands& io) {
  const Shape& shape = io.output().shape;
  const int64_t channels = shape[1], rows = shape[2], cols = shape[3];
  const int64_t image_rows = io.input().shape[-2], image_cols = io.input().shape[-1];
  const Elements image = io.in(0), crops = io.in(1), y = io.out();
  executor.for_each(shape.count() / cols, [=] DOPPIO_BODY(int64_t line) {
    const int64_t crop = 3 * (line / rows / channels);
    const int64_t row = line / rows % channels * image_rows + line % rows;
    const int64_t start = (row + static_cast<int64_t>(crops[crop])) * image_cols +
                          static_cast<int64_t>(crops[crop + 1]);
    const bool mirrored = crops[crop + 2] != 0;
    for (int64_t col = 0; col < cols; ++col) {
      y.set(line * cols + col, image[start + (mirrored ? cols - 1 - col : col)]);
    }
  });
}

}  // namespace doppio::portable
