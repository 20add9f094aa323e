#include "graph/backend.hpp"

#include <future>

#include "backends/cuda/capture.hpp"
#include "backends/cuda/check.hpp"
#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/cublas.hpp"
#include "backends/cuda/cudnn_kernels.hpp"
#include "backends/cuda/padded.hpp"
#include "backends/cuda/portable.hpp"
#include "backends/cuda/products.hpp"

namespace doppio::cuda {
namespace {

cudaDeviceProp properties_of(int gpu) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu), "query the GPU");
  return properties;
}

Candidates operator+(Candidates first, const Candidates& second) {
  first.append_range(second);
  return first;
}

/// Our kernels for a Convolution or a DataGradient, after a copy if its source is too ragged.
Candidates own_kernels(Task task, Candidates (*list)(const ConvProblem&, size_t)) {
  const Tensor source = *task.inputs[0];
  Candidates direct = list(task.conv_problem(), kShortlist);
  if (!direct.empty() || source.pitch() % kChannelVector == 0) return direct;
  task.inputs[0] = padded(source);
  return padding_first(source, list(task.conv_problem(), kShortlist));
}

class CudaBackend final : public Backend {
 public:
  /// The GPU's context is made in the background, while the caller reads its net and weights.
  explicit CudaBackend(int gpu)
      : gpu_(gpu),
        properties_(properties_of(gpu)),
        stream_(std::async(std::launch::async, &CudaBackend::start, this)) {}

  bool is_host() const override { return false; }
  size_t capacity() const override { return properties_.totalGlobalMem; }

  Memory allocate(size_t bytes) override {
    void* address = nullptr;
    select();
    if (cudaMalloc(&address, std::max<size_t>(bytes, 1)) != cudaSuccess) {
      fail("the GPU could not give ", bytes >> 20,
           " MiB: ", cudaGetErrorString(cudaGetLastError()));
    }
    Memory memory(static_cast<std::byte*>(address), cudaFree);
    check(cudaMemsetAsync(address, 0, bytes, stream()), "clear memory");
    return memory;
  }

  Memory allocate_staging(size_t bytes) override {
    void* address = nullptr;
    select();
    check(cudaMallocHost(&address, std::max<size_t>(bytes, 1)), "pin host memory");
    return {static_cast<std::byte*>(address), cudaFreeHost};
  }

  void copy(void* to, const void* from, size_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "copy memory");
  }

  std::function<void()> mark() override {
    return [event = record_event(cudaEventDisableTiming)] {
      check(cudaEventSynchronize(event.get()), "finish its work");
    };
  }

  void wait_for_others() override {
    select();
    check(cudaStreamSynchronize(cudaStreamLegacy), "finish another library's work");
  }

  std::string identity() const override {
    return text(properties_.name, ", ", properties_.multiProcessorCount, " SMs, CUDA ",
                CUDART_VERSION, ", cuDNN ", CUDNN_VERSION);
  }

  bool fuses_gradients() const override {
    select();
    return runs_hopper_code();
  }

  Candidates candidates(const Task& task) override {
    select();
    return fast_candidates(task) +
           Candidates{{"portable", [task] { return portable_kernel(task); }}};
  }

  void run(std::span<const Step> steps) override {
    for (const Step& step : steps) step(stream());
  }

  std::function<void()> record(std::span<const Step> steps) override {
    return [this, graph = capture(steps, stream())] {
      check(cudaGraphLaunch(graph.get(), stream()), "launch a graph");
    };
  }

  double time(const std::function<void()>& action) override {
    const auto start = record_event(cudaEventDefault);
    action();
    const auto end = record_event(cudaEventDefault);
    float ms = 0;
    check(cudaEventSynchronize(end.get()), "finish its work");
    check(cudaEventElapsedTime(&ms, start.get(), end.get()), "read its clock");
    return ms;
  }

 private:
  using Stream = std::shared_ptr<CUstream_st>;

  Stream start() const {
    check(cudaSetDevice(gpu_), "select the GPU");
    require(has_kernels_for_device(), "this build has no code for the ", properties_.name,
            ": configure it with -DCMAKE_CUDA_ARCHITECTURES=", properties_.major, properties_.minor,
            ", or use the CPU");
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    return {stream, cudaStreamDestroy};
  }

  /// The current GPU is a property of the calling thread, which may use others too.
  void select() const {
    stream_.get();  // Waits for `start`, and throws what it threw.
    check(cudaSetDevice(gpu_), "select the GPU");
  }

  cudaStream_t stream() const {
    select();
    return stream_.get().get();
  }

  std::shared_ptr<CUevent_st> record_event(unsigned flags) const {
    cudaEvent_t raw = nullptr;
    select();
    check(cudaEventCreateWithFlags(&raw, flags), "create an event");
    std::shared_ptr<CUevent_st> event(raw, cudaEventDestroy);
    check(cudaEventRecord(raw, stream()), "record an event");
    return event;
  }

  Candidates library_kernels(const Task& task, ConvPass pass) {
    return product_candidates(cublas_, task, pass) + cudnn_candidates(cudnn_, task, pass);
  }

  Candidates fast_candidates(const Task& task) {
    if (std::holds_alternative<op::Convolution>(task.op)) {
      return small_window_candidates(task) + own_kernels(task, tensor_core_convolutions) +
             library_kernels(task, ConvPass::forward);
    }
    if (std::holds_alternative<op::DataGradient>(task.op)) {
      return own_kernels(task, tensor_core_data_gradients) +
             library_kernels(task, ConvPass::data_gradient);
    }
    if (std::holds_alternative<op::FilterGradient>(task.op)) {
      return tensor_core_filter_gradients(task.conv_problem()) +
             library_kernels(task, ConvPass::filter_gradient);
    }
    if (std::holds_alternative<op::MatMul>(task.op))
      return cublas_.candidates(task.matrix_problem());
    if (std::holds_alternative<op::BatchNorm>(task.op) ||
        std::holds_alternative<op::BatchNormGradient>(task.op)) {
      return runs_hopper_code() ? small_norm_candidates(task) : Candidates{};
    }
    return small_window_candidates(task);
  }

  int gpu_;
  cudaDeviceProp properties_;
  std::shared_future<Stream> stream_;
  CudnnHandle cudnn_;
  Cublas cublas_;
};

int count() {
  int gpus = 0;
  return cudaGetDeviceCount(&gpus) == cudaSuccess ? gpus : 0;
}

std::string describe(int gpu) {
  const cudaDeviceProp p = properties_of(gpu);
  return text("Device id: ", gpu, "\nName: ", p.name, "\nMajor revision number: ", p.major,
              "\nMinor revision number: ", p.minor, "\nTotal global memory: ", p.totalGlobalMem,
              "\nTotal shared memory per block: ", p.sharedMemPerBlockOptin,
              "\nNumber of multiprocessors: ", p.multiProcessorCount, "\nL2 cache: ", p.l2CacheSize,
              "\ncuDNN version: ", cudnnGetVersion(), "\n");
}

std::shared_ptr<Backend> open(int gpu) { return std::make_shared<CudaBackend>(gpu); }

}  // namespace
}  // namespace doppio::cuda

extern "C" const doppio::GpuPlugin doppio_gpu_plugin{doppio::cuda::count, doppio::cuda::describe,
                                                     doppio::cuda::open};
