#include "backends/portable/winograd.hpp"

#include "backends/cuda/executor.cuh"
#include "backends/cuda/portable.hpp"

namespace doppio::cuda {

Kernel winograd_kernel(const ConvProblem& problem, ConvPass pass, const Kernel& products) {
  return portable::winograd::kernel<Executor>(problem, pass, products);
}

}  // namespace doppio::cuda
