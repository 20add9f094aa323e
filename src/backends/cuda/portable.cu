#include "backends/cuda/portable.hpp"

#include "backends/cuda/executor.cuh"
#include "backends/portable/kernels.hpp"

namespace doppio::cuda {
namespace {

__global__ void probe() {}

}  // namespace

Kernel portable_kernel(const Task& task) {
  return with_gathering(task, portable::kernel_for<Executor>(task));
}

Routine convolution_epilogue(const Task& task) {
  return [task](const Launch& launch) {
    const portable::Operands io{task, launch};
    portable::finish_convolution(Executor{launch.stream}, task.conv_problem(), io.in(), io);
  };
}

bool has_kernels_for_device() {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    return false;
  }
  check(status, "load Doppio's kernels");
  return true;
}

}  // namespace doppio::cuda
