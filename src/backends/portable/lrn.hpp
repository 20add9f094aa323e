#pragma once

#include "backends/portable/operands.hpp"

namespace doppio::portable {

/// Local response normalisation within one pixel's channels.
template <int N>
struct Neighbours {
  op::Lrn lrn;
  Elements x;
  int channels;

  /// `N` channels of the pixel at `start`, from `first` on, with zeros for those that do not exist.
  DOPPIO_INLINE Lanes<N> load(const Elements& image, int64_t start, int first) const {
    if (first >= 0 && first + N <= channels) return image.load<N>(start + first, N);
    Lanes<N> values;
    DOPPIO_UNROLL
    for (int i = 0; i < N; ++i) {
      if (first + i >= 0 && first + i < channels) values[i] = image[start + first + i];
    }
    return values;
  }
  DOPPIO_INLINE Lanes<N> scale(int64_t start, int first) const {
    Lanes<N> squares;
    for (int shift = -(lrn.size / 2); shift <= lrn.size / 2; ++shift) {
      const Lanes<N> values = load(x, start, first + shift);
      squares = squares + values * values;
    }
    return each(Affine{lrn.alpha, lrn.k}, squares);
  }
};

template <class Executor>
void run(const Executor& executor, const op::Lrn& lrn, const Operands& io) {
  constexpr int N = Executor::kLanes;
  const PixelWalk walk(io.input().shape, N);
  const Neighbours<N> near{lrn, io.in(), static_cast<int>(io.input().shape[1])};
  const Elements y = io.out();
  executor.for_each(walk.steps(), [=] DOPPIO_BODY(int64_t step) {
    const auto at = walk.at(step);
    const int64_t start = at.pixel * near.channels;
    const Lanes<N> scale = near.scale(start, at.channel);
    y.store(start + at.channel,
            near.load(near.x, start, at.channel) * each(Power{-near.lrn.beta}, scale), at.count);
  });
}

template <class Executor>
void run(const Executor& executor, const op::LrnGradient& gradient, const Operands& io) {
  constexpr int N = Executor::kLanes;
  const op::Lrn lrn = gradient.forward;
  const PixelWalk walk(io.input().shape, N);
  const Neighbours<N> near{lrn, io.in(1), static_cast<int>(io.input().shape[1])};
  const Elements dy = io.in(0), dx = io.out();
  executor.for_each(walk.steps(), [=] DOPPIO_BODY(int64_t step) {
    const auto at = walk.at(step);
    const int64_t start = at.pixel * near.channels;
    Lanes<N> direct, through_scales;
    for (int shift = -(lrn.size / 2); shift <= lrn.size / 2; ++shift) {
      const int first = at.channel + shift;
      const Lanes<N> scale = near.scale(start, first);
      const auto scaled = [&](float g, float s) { return g == 0 ? 0 : g * Power{-lrn.beta}(s); };
      const Lanes<N> g = each(scaled, near.load(dy, start, first), scale);
      if (shift == 0) direct = g;
      through_scales = through_scales + each(Ratio{}, g * near.load(near.x, start, first), scale);
    }
    dx.store(
        start + at.channel,
        direct - near.load(near.x, start, at.channel) * through_scales * (2 * lrn.alpha * lrn.beta),
        at.count);
  });
}

/// Visits images whose channels are a multiple of `N`, that many at a time.
template <int N>
class ChannelWalk {
 public:
  struct Spot {
    int64_t at;
    bool first, last;  ///< Of its pixel.

    /// With `kMargin` more channels on each side, which are zeros where they do not exist.
    template <int kMargin, class Access>
    DOPPIO_INLINE Lanes<N + 2 * kMargin> load(const Access& x) const {
      const Lanes<N> own = x.template load<N>(at, N);
      const auto before = x.template load<kMargin>(first ? at : at - kMargin, kMargin);
      const auto after = x.template load<kMargin>(last ? at : at + N, kMargin);
      Lanes<N + 2 * kMargin> all;
      DOPPIO_FOR_LANES(i, N) all[kMargin + i] = own[i];
      DOPPIO_UNROLL
      for (int i = 0; i < kMargin; ++i) {
        all[i] = first ? 0 : before[i];
        all[kMargin + N + i] = last ? 0 : after[i];
      }
      return all;
    }
  };

  explicit ChannelWalk(const Shape& shape) : groups_(shape[1] / N), by_groups_(groups_) {}

  DOPPIO_INLINE Spot at(int64_t step) const {
    const int64_t start = step * N, group = by_groups_.take_from(step);
    return {start, group == 0, group == groups_ - 1};
  }

 private:
  int64_t groups_;
  Divisor by_groups_;
};

template <int N>
DOPPIO_INLINE float sum_of_five(const Lanes<N>& terms, int first) {
  return terms[first] + terms[first + 1] + terms[first + 2] + terms[first + 3] + terms[first + 4];
}

/// LRN over five channels with a beta of 0.75, as nearly every net has it.
template <class Access, class Executor>
void usual_lrn(const Executor& executor, const op::Lrn& lrn, const Operands& io) {
  constexpr int N = Executor::kLanes;
  const ChannelWalk<N> walk(io.input().shape);
  const Access x(io.in()), y(io.out());
  executor.for_each(io.input().shape.count() / N, [=] DOPPIO_BODY(int64_t step) {
    const auto spot = walk.at(step);
    const auto values = spot.template load<2>(x), squares = values * values;
    Lanes<N> result;
    DOPPIO_FOR_LANES(i, N) {
      result[i] = values[i + 2] * Power{-0.75f}(lrn.k + lrn.alpha * sum_of_five(squares, i));
    }
    y.store(spot.at, result, N);
  });
}

template <class Access, class Executor>
void usual_lrn_gradient(const Executor& executor, const op::Lrn& lrn, const Operands& io) {
  constexpr int N = Executor::kLanes;
  const ChannelWalk<N> walk(io.input().shape);
  const Access dy(io.in(0)), x(io.in(1)), dx(io.out());
  executor.for_each(io.input().shape.count() / N, [=] DOPPIO_BODY(int64_t step) {
    const auto spot = walk.at(step);
    const auto values = spot.template load<4>(x), squares = values * values;
    Lanes<N + 4> direct = spot.template load<2>(dy), shares;
    DOPPIO_FOR_LANES(i, N + 4) {
      const float scale = lrn.k + lrn.alpha * sum_of_five(squares, i);
      direct[i] = direct[i] == 0 ? 0 : direct[i] * Power{-0.75f}(scale);
      shares[i] = Ratio{}(direct[i] * values[i + 2], scale);
    }
    Lanes<N> result;
    DOPPIO_FOR_LANES(i, N) {
      result[i] =
          direct[i + 2] - values[i + 4] * sum_of_five(shares, i) * (2 * lrn.alpha * lrn.beta);
    }
    dx.store(spot.at, result, N);
  });
}

}  // namespace doppio::portable
