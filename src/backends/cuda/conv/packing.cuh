#pragma once

#include <typeinfo>

#include "backends/cuda/gathering.cuh"

namespace doppio::cuda::conv {

template <class Packer>
struct PackingSteps {
  Packer packer;
  const float* weights;
  typename Packer::Packed* packed;

  __device__ void operator()(unsigned step) const { packer(step, weights, packed); }
};

/// The next kernel may take the filter for constant and read it without waiting. So this one does
/// not release it early, and makes its writes visible by itself.
template <class Packer>
__global__ void pack_filter(unsigned count, const PackingSteps<Packer> steps) {
  const unsigned step = blockIdx.x * kBlockThreads + threadIdx.x;
  wait_for_earlier_kernels();
  if (step < count) steps(step);
  __threadfence();
}

/// Packs a filter into `count` of the Packer's `Packed`, each by a call of
/// packer(step, weights, packed).
template <class Packer>
Kernel::Packing packing_by(const Packer& packer, unsigned count) {
  using Packed = typename Packer::Packed;
  const Launcher alone(pack_filter<Packer>, ceil_div(count, kBlockThreads), kBlockThreads);
  const auto run = [=](const Launch& launch) {
    const PackingSteps<Packer> steps{packer, launch.in<float>(0), launch.out<Packed>()};
    if (!launch.gathering) return alone(launch, count, steps);
    GatheringExecutor{*launch.gathering}.for_each(count, steps);
  };
  return {1, count * sizeof(Packed), run, typeid(Packer).name()};
}

}  // namespace doppio::cuda::conv
