#pragma once

#include "backends/portable/operands.hpp"

namespace doppio::portable {

template <int N>
struct TwoSums {
  Lanes<N> first, second;
  DOPPIO_INLINE void merge(const TwoSums& other) {
    first = first + other.first;
    second = second + other.second;
  }
};

/// The same channels of four pixels.
template <int N>
using Quad = std::array<Lanes<N>, 4>;

/// A dense channels-last tensor as a matrix, with a column for `N` channels and a row for four
/// pixels. The four share their channels' coefficients, and under 2x2 pooling they are a window.
template <int N>
class QuadMatrix {
 public:
  struct Spot {
    int64_t offsets[4];
    int pixels;  ///< How many of the four exist. The others repeat one that does.
    int64_t pooled_offset;
    int channel, count;
    int pitch;  ///< To the next pixels, which the next row reads.

    template <class Access>
    DOPPIO_INLINE Quad<N> load(const Access& image) const {
      Quad<N> quad;
      DOPPIO_UNROLL
      for (int k = 0; k < 4; ++k) {
        quad[k] = image.template load<N>(offsets[k], count);
        image.expect(offsets[k] + pitch);
      }
      return quad;
    }
    template <class Access>
    DOPPIO_INLINE void store(const Access& image, const Quad<N>& quad) const {
      DOPPIO_UNROLL
      for (int k = 0; k < 4; ++k) {
        if (k < pixels) image.store(offsets[k], quad[k], count);
        image.expect(offsets[k] + pitch);
      }
    }
    /// This spot's entries of a vector with one for each channel.
    template <class Access>
    DOPPIO_INLINE Lanes<N> of(const Access& vector, float if_absent = 0) const {
      return vector ? vector.template load<N>(channel, count) : Lanes<N>::all(if_absent);
    }
  };

  QuadMatrix(const Shape& shape, bool pooled)
      : channels_(static_cast<int>(shape[1])),
        pixels_(shape.with(1, 1).count()),
        width_(pooled ? shape[-1] : 0),
        by_windows_(width_ / 2),
        by_columns_(columns()) {}

  int64_t rows() const { return width_ > 0 ? pixels_ / 4 : ceil_div(pixels_, 4 * kRun) * kRun; }
  int64_t columns() const { return ceil_div(channels_, N); }
  DOPPIO_INLINE float per_pixel() const { return 1.f / static_cast<float>(pixels_); }

  DOPPIO_INLINE Spot at(int64_t row, int64_t column) const {
    Spot spot;
    spot.channel = static_cast<int>(column) * N;
    spot.count = channels_ - spot.channel < N ? channels_ - spot.channel : N;
    spot.pitch = channels_;
    spot.pooled_offset = row * channels_ + spot.channel;
    int64_t line = row;
    const int64_t first =
        width_ > 0 ? 4 * row - 2 * by_windows_.take_from(line) : 4 * row - 3 * (row & (kRun - 1));
    const int64_t across = width_ > 0 ? 1 : kRun, down = width_ > 0 ? width_ : 2 * kRun;
    spot.pixels = 0;
    DOPPIO_UNROLL
    for (int k = 0; k < 4; ++k) {
      const int64_t pixel = first + k % 2 * across + k / 2 * down;
      spot.pixels += pixel < pixels_ ? 1 : 0;
      spot.offsets[k] = (pixel < pixels_ ? pixel : 0) * channels_ + spot.channel;
    }
    return spot;
  }
  DOPPIO_INLINE Spot at(int64_t step) const {
    const int64_t column = by_columns_.take_from(step);
    return at(step, column);
  }

 private:
  /// Without pooling the four lie this far apart, so that neighbouring rows read neighbours.
  static constexpr int64_t kRun = 16;

  int channels_;
  int64_t pixels_;
  int64_t width_;  // 0 without pooling.
  Divisor by_windows_, by_columns_;
};

/// Sums `a` and `a * b` over a quad's pixels.
template <int N>
DOPPIO_INLINE TwoSums<N> moments(const Quad<N>& a, const Quad<N>& b, int pixels) {
  TwoSums<N> sums;
  DOPPIO_UNROLL
  for (int k = 0; k < 4; ++k) {
    if (k < pixels) sums.merge({a[k], a[k] * b[k]});
  }
  return sums;
}

template <int N>
DOPPIO_INLINE Quad<N> operator+(const Quad<N>& a, const Quad<N>& b) {
  return {a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]};
}
template <int N>
DOPPIO_INLINE Quad<N> operator-(const Quad<N>& a, const Lanes<N>& b) {
  return {a[0] - b, a[1] - b, a[2] - b, a[3] - b};
}
template <int N>
DOPPIO_INLINE Quad<N> multiply_add(const Quad<N>& x, const Lanes<N>& a, const Lanes<N>& b) {
  return {x[0] * a + b, x[1] * a + b, x[2] * a + b, x[3] * a + b};
}
template <int N>
DOPPIO_INLINE Lanes<N> greatest(const Quad<N>& x) {
  return each(Larger{}, each(Larger{}, x[0], x[1]), each(Larger{}, x[2], x[3]));
}

/// The element that the norm will make the greatest, which is known before its statistics are.
template <int N>
DOPPIO_INLINE Lanes<N> winner(const Quad<N>& x, const Lanes<N>& gamma) {
  const auto better = [](float a, float b, float g) { return g * (b - a) > 0 ? b : a; };
  return each(better, each(better, x[0], x[1], gamma), each(better, x[2], x[3], gamma), gamma);
}

/// Under pooling, only the winners are normalised.
template <class Access, bool kPooled, class Executor>
void norm_forward(const Executor& executor, const op::BatchNorm& norm, const Operands& io) {
  constexpr int N = Executor::kLanes;
  using Vector = typename Access::template Of<float>;
  const QuadMatrix<N> matrix(io.input().shape, kPooled), results(io.output().shape, false);
  const Access x(io.in(0)), residual(io.in(3)), y(io.out(0)), winners(io.out(4));
  const Access source = kPooled ? winners : x;
  const Vector gamma(io.in(1)), beta(io.in(2));
  const Vector mean(io.out(1)), variance(io.out(2)), factor(io.out(3));

  // Measured from the first pixel, the squares do not cancel however large the mean is.
  reduce_then<TwoSums<N>>(
      executor, matrix.rows(), matrix.columns(),
      [=] DOPPIO_BODY(int64_t row, int64_t column) {
        const auto at = matrix.at(row, column);
        const Quad<N> quad = at.load(x);
        if (kPooled) winners.store(at.pooled_offset, winner(quad, at.of(gamma, 1)), at.count);
        const Quad<N> distance = quad - x.template load<N>(at.channel, at.count);
        return moments(distance, distance, at.pixels);
      },
      [=] DOPPIO_BODY(int64_t column, const TwoSums<N>& sums) {
        const auto at = matrix.at(0, column);
        const Lanes<N> shift = sums.first * matrix.per_pixel();
        const Lanes<N> spread =
            each(Rectifier{0}, sums.second * matrix.per_pixel() - shift * shift);
        const auto over_deviation = [&](float g, float v) { return g / sqrtf(v + norm.eps); };
        mean.store(at.channel, at.of(x) + shift, at.count);
        variance.store(at.channel, spread, at.count);
        factor.store(at.channel, each(over_deviation, at.of(gamma, 1), spread), at.count);
      },
      results.rows(),
      [=] DOPPIO_BODY(int64_t step) {
        const auto at = results.at(step);
        Quad<N> sum = multiply_add(at.load(source) - at.of(mean), at.of(factor), at.of(beta));
        if (residual) sum = sum + at.load(residual);
        DOPPIO_UNROLL
        for (int k = 0; k < 4; ++k) sum[k] = each(norm.activation, sum[k]);
        at.store(y, sum);
      });
}

template <class Access, class Executor>
void normalize(const Executor& executor, const op::BatchNorm& norm, const Operands& io) {
  if (norm.pooled) return norm_forward<Access, true>(executor, norm, io);
  norm_forward<Access, false>(executor, norm, io);
}

/// What follows a batch norm besides its activation. Each has a kernel of its own, since one for
/// all would need twice the registers, and a GPU could keep half as many loads in flight.
enum class Sequel { nothing, pooling, branches };

/// Takes the gradient back through the pooling and the activation.
template <class Access, int N, Sequel kSequel>
struct Unfusing {
  using Vector = typename Access::template Of<float>;

  op::BatchNorm norm;
  Access dy, more_dy, y;
  Vector factor, beta;

  Unfusing(const op::BatchNorm& forward, const Operands& io)
      : norm(forward),
        dy(io.in(0)),
        more_dy(io.in(7)),
        y(io.in(2)),
        factor(io.in(5)),
        beta(io.in(6)) {}

  DOPPIO_INLINE Quad<N> operator()(const typename QuadMatrix<N>::Spot& at,
                                   const Quad<N>& centred) const {
    Quad<N> g;
    if (kSequel == Sequel::pooling) {
      const Quad<N> sum = multiply_add(centred, at.of(factor), at.of(beta));
      const Lanes<N> best = greatest(sum);
      Lanes<N> unclaimed = passed(best, dy.template load<N>(at.pooled_offset, at.count));
      // The first of equal elements takes all.
      DOPPIO_UNROLL
      for (int k = 0; k < 4; ++k) {
        g[k] = each([](float z, float top, float d) { return z == top ? d : 0; }, sum[k], best,
                    unclaimed);
        unclaimed = unclaimed - g[k];
      }
      return g;
    }
    constexpr bool kBranches = kSequel == Sequel::branches;
    g = kBranches && more_dy ? at.load(dy) + at.load(more_dy) : at.load(dy);
    if (norm.activation.is_identity()) return g;
    const Quad<N> sum =
        kBranches && y ? at.load(y) : multiply_add(centred, at.of(factor), at.of(beta));
    DOPPIO_UNROLL
    for (int k = 0; k < 4; ++k) g[k] = passed(sum[k], g[k]);
    return g;
  }

  DOPPIO_INLINE Lanes<N> passed(const Lanes<N>& sum, const Lanes<N>& gradient) const {
    return each([&](float z, float d) { return norm.activation.gradient(z, d); }, sum, gradient);
  }
};

/// The bytes in which a gradient keeps how much of the centred x to take from each channel's dx.
inline size_t norm_workspace(const Task& task) {
  const bool backward = std::holds_alternative<op::BatchNormGradient>(task.op);
  return backward ? task.inputs[0]->shape[1] * sizeof(float) : 0;
}

/// Under pooling only the winners have a gradient, so the sums run over them.
template <class Access, Sequel kSequel, class Executor>
void norm_gradient(const Executor& executor, const op::BatchNorm& norm, const Operands& io) {
  constexpr int N = Executor::kLanes;
  using Vector = typename Access::template Of<float>;
  const QuadMatrix<N> matrix(io.input(0).shape, false), results(io.input(1).shape, norm.pooled);
  const float per_pixel = results.per_pixel();
  const Access x(io.in(1)), summed(io.in(norm.pooled ? 2 : 1)), dx(io.out(0)), dresidual(io.out(3));
  const Vector mean(io.in(3)), variance(io.in(4)), factor(io.in(5));
  const Vector dgamma(io.out(1)), dbeta(io.out(2)), slope(Elements(io.launch.workspace, Type::f32));
  const Unfusing<Access, N, kSequel> unfuse(norm, io);
  const Unfusing<Access, N, kSequel == Sequel::pooling ? Sequel::nothing : kSequel> unfuse_summed(
      norm, io);

  reduce_then<TwoSums<N>>(
      executor, matrix.rows(), matrix.columns(),
      [=] DOPPIO_BODY(int64_t row, int64_t column) {
        const auto at = matrix.at(row, column);
        const Quad<N> centred = at.load(summed) - at.of(mean), g = unfuse_summed(at, centred);
        if (kSequel == Sequel::branches && dresidual) at.store(dresidual, g);
        return moments(g, centred, at.pixels);
      },
      [=] DOPPIO_BODY(int64_t column, const TwoSums<N>& sums) {
        const auto at = matrix.at(0, column);
        const Lanes<N> inverse =
            each([&](float v) { return 1 / sqrtf(v + unfuse.norm.eps); }, at.of(variance));
        dbeta.store(at.channel, sums.first, at.count);
        dgamma.store(at.channel, sums.second * inverse, at.count);
        slope.store(at.channel, sums.second * inverse * inverse * per_pixel, at.count);
      },
      results.rows(),
      [=] DOPPIO_BODY(int64_t step) {
        const auto at = results.at(step);
        const Quad<N> centred = at.load(x) - at.of(mean);
        // The residual's gradient is the same thing in one tensor instead of three.
        Quad<N> g =
            kSequel == Sequel::branches && dresidual ? at.load(dresidual) : unfuse(at, centred);
        const Lanes<N> level = at.of(dbeta) * per_pixel, tilt = at.of(slope), scale = at.of(factor);
        DOPPIO_UNROLL
        for (int k = 0; k < 4; ++k) g[k] = (g[k] - level - centred[k] * tilt) * scale;
        at.store(dx, g);
      });
}

template <class Access, class Executor>
void normalize(const Executor& executor, const op::BatchNormGradient& gradient,
               const Operands& io) {
  const op::BatchNorm& norm = gradient.forward;
  if (norm.pooled) return norm_gradient<Access, Sequel::pooling>(executor, norm, io);
  if (io.in(2) || io.in(7) || io.out(3))
    return norm_gradient<Access, Sequel::branches>(executor, norm, io);
  norm_gradient<Access, Sequel::nothing>(executor, norm, io);
}

template <class Executor, class Norm>
  requires std::is_same_v<Norm, op::BatchNorm> || std::is_same_v<Norm, op::BatchNormGradient>
void run(const Executor& executor, const Norm& norm, const Operands& io) {
  const auto with = [&]<class Access>(std::type_identity<Access>) {
    normalize<Access>(executor, norm, io);
  };
  if (!with_packs<Executor::kLanes>(io.task, with)) with(std::type_identity<Elements>{});
}

}  // namespace doppio::portable
