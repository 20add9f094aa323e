// Launching a kernel so that it overlaps the end of the one before it.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "backends/cuda/check.hpp"
#include "math/portable.hpp"

namespace doppio::cuda {

/// Lets the stream's next kernel start, and run up to its own wait.
__device__ inline void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Must precede every write to global memory, and every read but of a constant filter.
__device__ inline void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// A kernel with its launch configuration.
template <class... Args>
class Launcher {
 public:
  Launcher(void (*kernel)(Args...), dim3 grid, int threads, int shared_bytes = 0, int cluster = 1)
      : kernel_(kernel),
        config_{grid, dim3(threads), static_cast<size_t>(shared_bytes)},
        cluster_(cluster) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
    overlaps_ = attributes.ptxVersion >= 90;
    if (shared_bytes == 0) return;
    set(cudaFuncAttributeMaxDynamicSharedMemorySize,
        attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
    // Kernels share a multiprocessor only if they agree on the size of its L1 cache.
    set(cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared);
  }

  void operator()(const Launch& launch, const Args&... args) const {
    cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                         {cudaLaunchAttributeClusterDimension}};
    attributes[0].val.programmaticStreamSerializationAllowed = overlaps_;
    attributes[1].val.clusterDim = {cluster_, 1, 1};
    cudaLaunchConfig_t config = config_;
    config.stream = stream_of(launch);
    config.attrs = attributes;
    config.numAttrs = cluster_ > 1 ? 2 : 1;
    check(cudaLaunchKernelEx(&config, kernel_, args...), "launch a kernel");
  }

 private:
  void set(cudaFuncAttribute which, int value) const {
    check(cudaFuncSetAttribute(kernel_, which, value), "configure a kernel");
  }

  void (*kernel_)(Args...);
  cudaLaunchConfig_t config_;
  unsigned cluster_;
  bool overlaps_ = false;
};

/// Calls `action` with a value of the C++ type for f16 or bf16.
template <class Action>
auto with_element(Type type, Action action) {
  return type == Type::f16 ? action(__half{}) : action(__nv_bfloat16{});
}

}  // namespace doppio::cuda
