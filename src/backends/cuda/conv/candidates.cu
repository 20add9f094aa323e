#include "backends/cuda/conv/candidates.hpp"

#include <algorithm>
#include <climits>

#include "backends/cuda/check.hpp"
#include "backends/cuda/conv/groups.hpp"
#include "backends/cuda/conv/hopper.cuh"
#include "backends/cuda/conv/offers.hpp"

namespace doppio::cuda {
namespace {

/// The host cannot tell sm_90a code from sm_90 code, so this kernel's launch bound tells it.
__global__ void __launch_bounds__(conv::kHopper ? 64 : 32) architecture_probe() {}

bool is_supported(const ConvProblem& problem) {
  // The margin lets tiles overhang the tensor.
  constexpr int64_t kMaxCount = INT_MAX / 2;
  const Window& window = problem.window;
  const int64_t pixels = problem.batch * std::max(window.in_pixels(), window.out_pixels());
  // Pooling comes first in our epilogue, which is right if what follows keeps the order of values.
  const bool can_pool = !problem.has_residual && problem.activation.slope >= 0;
  return (problem.type == Type::f16 || problem.type == Type::bf16) && window.is_planar() &&
         problem.batch > 0 && pixels < kMaxCount && problem.filter_count() < kMaxCount &&
         (!problem.pooled || can_pool) &&
         (!(problem.has_residual || problem.has_gate) || problem.out_channels % 8 == 0);
}

using Family = void (*)(const conv::Convolution&, conv::Offers&);

struct Families {
  std::vector<Family> depthwise;
  std::vector<Family> dense;  ///< They need Hopper.
  ConvPass pass = ConvPass::forward;
};

const Families kForward{{conv::offer_depthwise},
                        {conv::offer_stem, conv::offer_halo, conv::offer_gemm}};

conv::FilterView as_stored(const ConvProblem& problem) {
  const int taps = problem.window.taps();
  return {0, problem.group_inputs() * taps, taps, 1};
}

Candidates shortlist(const ConvProblem& problem, const conv::FilterView& filter,
                     const Families& families, size_t limit) {
  const bool by_groups = conv::has_few_groups(problem), dense = by_groups || problem.groups == 1;
  if (!is_supported(problem) || (dense && !runs_hopper_code())) return {};
  const conv::Convolution whole{problem, filter, attribute(cudaDevAttrMultiProcessorCount)};
  conv::Offers offers;
  for (const Family offer : dense ? families.dense : families.depthwise) {
    offer(by_groups ? conv::one_group(whole) : whole, offers);
  }
  std::ranges::stable_sort(offers, {}, &conv::Offer::cycles);
  offers.resize(std::min(limit, offers.size()));
  Candidates candidates;
  for (const auto& [candidate, cycles] : offers) {
    candidates.push_back(by_groups ? conv::over_groups(whole, families.pass, candidate)
                                   : candidate);
  }
  return candidates;
}

/// The sweep that leads from a stride-1 sweep's output back to its input.
Sweep reversed(Sweep sweep) {
  std::swap(sweep.in, sweep.out);
  sweep.pad = (sweep.size - 1) * sweep.dilation - sweep.pad;
  return sweep;
}

}  // namespace

bool runs_hopper_code() {
  cudaFuncAttributes probe{};
  check(cudaFuncGetAttributes(&probe, architecture_probe), "load Doppio's kernels");
  return probe.maxThreadsPerBlock == 64;
}

Candidates tensor_core_convolutions(const ConvProblem& problem, size_t limit) {
  return shortlist(problem, as_stored(problem), kForward, limit);
}

Candidates tensor_core_data_gradients(const ConvProblem& problem, size_t limit) {
  const Window& window = problem.window;
  if (window.rows.stride != 1 || window.cols.stride != 1 || problem.has_filter_gradient) {
    return shortlist(problem, as_stored(problem), {{conv::offer_depthwise_data_gradient}}, limit);
  }
  ConvProblem backward = problem;
  std::swap(backward.in_channels, backward.out_channels);
  std::swap(backward.in_pitch, backward.out_pitch);
  backward.window.rows = reversed(window.rows);
  backward.window.cols = reversed(window.cols);
  const int taps = window.taps();
  return shortlist(backward, {taps - 1, taps, problem.group_inputs() * taps, -1}, kForward, limit);
}

Candidates tensor_core_filter_gradients(const ConvProblem& problem, size_t limit) {
  return shortlist(problem, as_stored(problem),
                   {{conv::offer_depthwise_filter_gradient},
                    {conv::offer_thin_filter_gradient, conv::offer_gemm_filter_gradient},
                    ConvPass::filter_gradient},
                   limit);
}

}  // namespace doppio::cuda
