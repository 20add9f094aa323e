#pragma once

#include "backends/portable/batch_norm.hpp"
#include "backends/portable/reduce.hpp"

// The statistics of y = w x follow from the moments of x. With the centre c of x and its
// covariance C, the mean of y is w c and its variance is w C w'. See plan/fold_norms.hpp.
namespace doppio::portable {

/// The operands that both directions share, as tables by output and input channel.
struct Moments {
  const float *filter, *sums, *products;
  int64_t outputs, inputs;
  float per_pixel;
  Divisor by_inputs;

  explicit Moments(const Operands& io)
      : filter(io.launch.in<float>(1)),
        sums(io.launch.in<float>(4)),
        products(io.launch.in<float>(5)),
        outputs(io.input(1).shape[0]),
        inputs(io.input(1).shape[1]),
        per_pixel(static_cast<float>(inputs) / static_cast<float>(io.input(0).shape.count())),
        by_inputs(inputs) {}

  DOPPIO_INLINE float centre(int64_t input) const { return sums[input] * per_pixel; }
};

template <class Executor>
void run(const Executor& executor, const op::FoldNorm& norm, const Operands& io) {
  const Moments x(io);
  const auto *gamma = io.launch.in<float>(2), *beta = io.launch.in<float>(3);
  auto *folded = io.launch.out<float>(0), *bias = io.launch.out<float>(1);
  auto *mean = io.launch.out<float>(2), *variance = io.launch.out<float>(3);
  auto* factor = io.launch.out<float>(4);

  executor.template reduce<TwoSums<1>>(
      x.inputs, x.outputs, false,
      [=] DOPPIO_BODY(int64_t input, int64_t output) {
        const int64_t at = output * x.inputs + input;
        return TwoSums<1>{{{x.filter[at] * x.centre(input)}}, {{x.filter[at] * x.products[at]}}};
      },
      [=] DOPPIO_BODY(int64_t output, const TwoSums<1>& sums) {
        const float level = sums.first[0];
        const float spread = Rectifier{0}(sums.second[0] * x.per_pixel - level * level);
        const float scale = (gamma ? gamma[output] : 1) / sqrtf(spread + norm.eps);
        mean[output] = level;
        variance[output] = spread;
        factor[output] = scale;
        bias[output] = (beta ? beta[output] : 0) - scale * level;
      });
  executor.for_each(x.outputs * x.inputs, [=] DOPPIO_BODY(int64_t at) {
    int64_t output = at;
    x.by_inputs.take_from(output);
    folded[at] = x.filter[at] * factor[output];
  });
}

template <class Executor>
void run(const Executor& executor, const op::FoldNormGradient& norm, const Operands& io) {
  const Moments x(io);
  const auto *dfolded = io.launch.in<float>(2), *dbias = io.launch.in<float>(3);
  const auto *mean = io.launch.in<float>(6), *variance = io.launch.in<float>(7);
  const auto* factor = io.launch.in<float>(8);
  auto *dfilter = io.launch.out<float>(0), *dgamma = io.launch.out<float>(1);
  auto *mixing = io.launch.out<float>(2), *offsets = io.launch.out<float>(3);
  auto* tilt = static_cast<float*>(io.launch.workspace);  // -2 times the variance's gradient.

  executor.template reduce<Sum>(
      x.inputs, x.outputs, false,
      [=] DOPPIO_BODY(int64_t input, int64_t output) {
        const int64_t at = output * x.inputs + input;
        return Sum{(dfolded[at] - dbias[output] * x.centre(input)) * x.filter[at]};
      },
      [=] DOPPIO_BODY(int64_t output, const Sum& dfactor) {
        const float inverse = 1 / sqrtf(variance[output] + norm.eps);
        dgamma[output] = dfactor.total * inverse;
        tilt[output] = dfactor.total * factor[output] * inverse * inverse;
        offsets[output] =
            (tilt[output] * mean[output] - factor[output] * dbias[output]) * x.per_pixel;
      });
  executor.for_each(x.outputs * x.inputs, [=] DOPPIO_BODY(int64_t at) {
    int64_t output = at;
    const float centre = x.centre(x.by_inputs.take_from(output));
    const float covariance = x.products[at] * x.per_pixel - mean[output] * centre;
    dfilter[at] =
        factor[output] * (dfolded[at] - dbias[output] * centre) - tilt[output] * covariance;
    mixing[at] = -tilt[output] * x.per_pixel * x.filter[at];
  });
}

}  // namespace doppio::portable
