#pragma once

#include "backends/portable/operands.hpp"
#include "math/toom_cook.hpp"

// Winograd's F(4x4, 3x3) in fp32, as whole passes over memory. Each of its 36 points has a plane
// for each operand, and between the planes a 3x3 convolution is a 1x1 one over the tiles.
namespace doppio::portable::winograd {

inline constexpr int kTile = 4, kSize = 3;
using Matrices = ToomCook<kTile, kSize>;
inline constexpr int kPoints = Matrices::kSpan * Matrices::kSpan;

inline bool suits(const ConvProblem& p) {
  return p.type == Type::f32 && p.groups == 1 && p.batch > 0 && p.window.is_square(kSize, 1);
}

/// A tensor as squares, one for each tile and channel, which start `pad` before their tile.
class Squares {
 public:
  struct Square {
    int64_t offset;  ///< Of its corner, which may lie outside.
    int row, col;
  };

  /// The tiles cover the `out` positions of each sweep, and the tensor has its `in`.
  Squares(int batch, Sweep rows, Sweep cols, int channels, int pitch)
      : rows_(rows),
        cols_(cols),
        pitch_(pitch),
        tiles_(int64_t{batch} * ceil_div(rows.out, kTile) * ceil_div(cols.out, kTile)),
        count_(tiles_ * channels),
        by_channels_(channels),
        by_cols_(ceil_div(cols.out, kTile)),
        by_rows_(ceil_div(rows.out, kTile)) {}

  int64_t tiles() const { return tiles_; }
  DOPPIO_INLINE int64_t count() const { return count_; }
  size_t planes_bytes() const { return round_up(sizeof(float) * kPoints * count_, 256); }

  DOPPIO_INLINE Square operator[](int64_t index) const {
    const int64_t channel = by_channels_.take_from(index);
    const int col = static_cast<int>(by_cols_.take_from(index)) * kTile - cols_.pad;
    const int row = static_cast<int>(by_rows_.take_from(index)) * kTile - rows_.pad;
    return {((index * rows_.in + row) * cols_.in + col) * pitch_ + channel, row, col};
  }
  DOPPIO_INLINE bool has(const Square& square, int i, int j) const {
    return rows_.inside(square.row + i) && cols_.inside(square.col + j);
  }
  DOPPIO_INLINE int64_t at(const Square& square, int i, int j) const {
    return square.offset + (int64_t{i} * cols_.in + j) * pitch_;
  }

 private:
  Sweep rows_, cols_;
  int64_t pitch_, tiles_, count_;
  Divisor by_channels_, by_cols_, by_rows_;
};

template <const auto& kMatrix>
struct Spread {
  Squares squares;
  const float* tensor;
  float* planes;
  bool mirrored = false;

  DOPPIO_INLINE void operator()(int64_t index) const {
    constexpr int kLast = std::remove_cvref_t<decltype(kMatrix)>::kCols - 1;
    const Squares::Square square = squares[index];
    const auto read = [&](int i, int j) {
      if (mirrored) return tensor[squares.at(square, kLast - i, kLast - j)];
      return squares.has(square, i, j) ? tensor[squares.at(square, i, j)] : 0.f;
    };
    sandwich<kMatrix>(read, [&](int i, int j, float value) {
      planes[(i * Matrices::kSpan + j) * squares.count() + index] = value;
    });
  }
};

template <const auto& kMatrix>
struct Collect {
  Squares squares;
  const float* planes;
  float* tensor;

  DOPPIO_INLINE void operator()(int64_t index) const {
    const Squares::Square square = squares[index];
    const auto read = [&](int i, int j) {
      return planes[(i * Matrices::kSpan + j) * squares.count() + index];
    };
    sandwich<kMatrix>(read, [&](int i, int j, float value) {
      if (squares.has(square, i, j)) tensor[squares.at(square, i, j)] = value;
    });
  }
};

/// The three tensors of a pass. A data gradient slides the mirrored filter over dy.
struct Layout {
  Squares under_windows, by_tiles, filter;

  static Layout of(const ConvProblem& p, ConvPass pass) {
    const bool back = pass == ConvPass::data_gradient;
    const auto sliding = [&](const Sweep& sweep) {
      return back ? Sweep{.in = sweep.out, .out = sweep.in, .pad = kSize - 1 - sweep.pad} : sweep;
    };
    const Sweep rows = sliding(p.window.rows), cols = sliding(p.window.cols);
    const int results = back ? p.in_channels : p.out_channels;
    return {{p.batch, rows, cols, back ? p.out_channels : p.in_channels,
             back ? p.out_pitch : p.in_pitch},
            {p.batch,
             {rows.out, rows.out},
             {cols.out, cols.out},
             results,
             pass == ConvPass::filter_gradient ? p.out_pitch : results},
            {p.out_channels * p.in_channels, {kSize}, {kSize}, 1, 1}};
  }

  size_t planes_bytes(ConvPass pass) const {
    return under_windows.planes_bytes() + by_tiles.planes_bytes() +
           (pass == ConvPass::filter_gradient ? filter.planes_bytes() : 0);
  }
};

/// A pass without its epilogue, whose result is dense. `products` does that pass as a 1x1
/// convolution over the tiles, once for each point.
template <class Executor>
Kernel kernel(const ConvProblem& p, ConvPass pass, const Kernel& products) {
  const Layout layout = Layout::of(p, pass);
  const size_t own = layout.planes_bytes(pass);
  const auto run = [=](const Launch& launch) {
    const auto& [image, tiles, filter] = layout;
    const Executor executor{launch.stream};
    const auto apply = [&](const auto& body) { executor.for_each(body.squares.count(), body); };
    auto* const of_image = static_cast<float*>(launch.workspace);
    float* const of_tiles = of_image + image.planes_bytes() / sizeof(float);
    float* const of_filter = of_tiles + tiles.planes_bytes() / sizeof(float);
    const auto multiply = [&](void* second, void* result) {
      void* const inputs[] = {of_image, second};
      products.run({inputs, {&result, 1}, of_image + own / sizeof(float), launch.stream});
    };
    apply(Spread<Matrices::kInput>{image, launch.in<float>(0), of_image});
    if (pass == ConvPass::filter_gradient) {
      apply(Spread<Matrices::kOutput>{tiles, launch.in<float>(1), of_tiles});
      multiply(of_tiles, of_filter);
      apply(Collect<Matrices::kFilterTransposed>{filter, of_filter, launch.out<float>()});
    } else {
      multiply(launch.inputs[1], of_tiles);
      apply(Collect<Matrices::kOutputTransposed>{tiles, of_tiles, launch.out<float>()});
    }
  };
  if (pass == ConvPass::filter_gradient) return {run, own + products.workspace};

  const auto pack = [filter = layout.filter, pass](const Launch& launch) {
    Executor{launch.stream}.for_each(
        filter.count(), Spread<Matrices::kFilter>{filter, launch.in<float>(0), launch.out<float>(),
                                                  pass == ConvPass::data_gradient});
  };
  return {run, own + products.workspace, Kernel::Packing{1, layout.filter.planes_bytes(), pack}};
}

}  // namespace doppio::portable::winograd
