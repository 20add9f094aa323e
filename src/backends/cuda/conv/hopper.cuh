// Hopper's asynchronous machinery: transaction barriers, the copy engine (TMA) and clusters.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace doppio::cuda::conv {

/// Whether this compilation pass may use wgmma. In any other, the kernels that need it are empty.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kHopper = true;
#else
inline constexpr bool kHopper = false;
#endif

/// The shared memory that a block may have, alone on its multiprocessor or as one of two.
inline constexpr int kWholeSharedMemory = 227 * 1024;
inline constexpr int kHalfSharedMemory = 113 * 1024;
/// Swizzling is a function of the address, and repeats after this many bytes.
inline constexpr int kSwizzlePeriod = 1024;
/// The threads of a warpgroup, which multiply together.
inline constexpr int kGroupThreads = 128;

/// An address in the shared state space.
using Shared = uint32_t;

__device__ inline Shared shared_address(const void* pointer) {
  return static_cast<Shared>(__cvta_generic_to_shared(pointer));
}

__device__ inline char* dynamic_shared_memory() {
  extern __shared__ __align__(kSwizzlePeriod) char swizzled_memory[];
  return swizzled_memory;
}

/// The same, in a register. Without the shuffle, a loop would work the address out in each turn.
__device__ inline void* held_shared_memory() {
  return __cvta_shared_to_generic(__shfl_sync(~0U, shared_address(dynamic_shared_memory()), 0));
}

template <class T>
__device__ T read(Shared address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

/// The shuffle shows the compiler that the index is uniform, and with it all that depends on it.
__device__ inline int warp_index() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

/// True in one lane of a converged warp, always the same.
__device__ inline bool is_elected() {
  int elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

/// A barrier among some of a block's warps. __syncthreads() has id 0.
__device__ inline void sync_threads(int id, int count) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(count) : "memory");
}

/// Shows the thread's ordinary writes to shared memory to wgmma and the copy engine.
__device__ inline void publish_shared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// An mbarrier. A phase ends when its arrivals and the bytes that they announced are all in.
class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }
  /// Waits for the end of the phase with this parity. A new barrier has just ended an odd one.
  __device__ void wait(int parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra retry; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }
  __device__ Shared address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

/// A position in a ring of buffers, with the parity of the lap.
struct RingCursor {
  int slot = 0;
  int parity = 0;

  __device__ void advance(int slots) {
    if (++slot < slots) return;
    slot = 0;
    parity ^= 1;
  }
};

/// Coordinates in a four-dimensional tensor map, innermost first.
struct Corner {
  int channel, col, row, image;
};

__device__ inline void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ inline void copy_bytes(Shared target, const void* source, int bytes, Barrier& done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(target),
      "l"(source), "r"(bytes), "r"(done.address())
      : "memory");
}

/// Copies a box of a tensor, with zeros for what lies outside it.
__device__ inline void copy_box(Shared target, const CUtensorMap& map, Corner at, Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(target),
      "l"(&map), "r"(at.channel), "r"(at.col), "r"(at.row), "r"(at.image), "r"(done.address())
      : "memory");
}

/// Copies the pixel at (`right`, `down`) in each of a run of windows, the first of them at `at`.
__device__ inline void copy_im2col(Shared target, const CUtensorMap& map, Corner at, uint16_t right,
                                   uint16_t down, Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(target),
      "l"(&map), "r"(at.channel), "r"(at.col), "r"(at.row), "r"(at.image), "r"(done.address()),
      "h"(right), "h"(down)
      : "memory");
}

/// Waits until every thread of the cluster has come here, its barriers initialised.
__device__ inline void meet_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/// The counterpart of `address` in the cluster's block `rank`.
__device__ inline Shared in_block(int rank, Shared address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

/// Writes four floats to a block of the cluster, and counts their bytes on a barrier there.
__device__ inline void send(Shared target, const float* values, Shared barrier) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, "
      "[%5];" ::"r"(target),
      "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(barrier)
      : "memory");
}

}  // namespace doppio::cuda::conv
