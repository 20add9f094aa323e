#include "cuda/conv_trial.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <numeric>

#include "backends/cuda/check.hpp"

namespace doppio::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kMaxSamples = 1 << 17;
/// A NaN in both 16-bit types.
constexpr uint16_t kPoison = 0xffff;

DeviceMemory allocate(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "allocate");
  return {memory, cudaFree};
}

__device__ int64_t thread_index() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

__device__ float value_of(Type type, uint16_t bits) {
  return type == Type::f16 ? __half2float(__ushort_as_half(bits))
                           : __bfloat162float(__ushort_as_bfloat16(bits));
}

/// Fills 16-bit or fp32 `storage` with values that `type` holds exactly, and the gaps between
/// pixels with NaN.
__global__ void fill(void* data, Type storage, Type type, int64_t count, int channels, int pitch,
                     float scale, uint64_t seed) {
  const int64_t i = thread_index();
  if (i >= count) return;
  uint64_t hash = i + (seed << 40);
  for (int round = 0; round < 3; ++round) hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15;
  const float value = scale * (static_cast<float>(hash >> 40) / (1 << 23) - 1);
  const uint16_t bits = i % pitch >= channels ? kPoison
                        : type == Type::f16   ? __half_as_ushort(__float2half(value))
                                              : __bfloat16_as_ushort(__float2bfloat16(value));
  if (storage == Type::f32) {
    static_cast<float*>(data)[i] = value_of(type, bits);
  } else {
    static_cast<uint16_t*>(data)[i] = bits;
  }
}

/// `rows` of `channels` random values each.
DeviceMemory random_rows(Type storage, Type type, int64_t rows, int channels, int pitch,
                         float scale) {
  static uint64_t seed = 0;
  const int64_t count = rows * pitch;
  const DeviceMemory memory = allocate(count * size_of(storage));
  fill<<<ceil_div(count, kThreads), kThreads>>>(memory.get(), storage, type, count, channels, pitch,
                                                scale, ++seed);
  return memory;
}

int read_count(const DeviceMemory& counter) {
  int count = 0;
  check(cudaMemcpy(&count, counter.get(), sizeof count, cudaMemcpyDeviceToHost), "run a kernel");
  return count;
}

struct Reference {
  ConvProblem problem;
  bool backward;
  const uint16_t* source;
  const float* filter;
  const float* bias;
  const uint16_t* residual;
  const uint16_t* gate;

  /// One element of y before pooling, or of dx.
  __device__ float operator()(int image, int row, int col, int channel) const {
    const Sweep& rows = problem.window.rows;
    const Sweep& cols = problem.window.cols;
    const int own = backward ? problem.group_inputs() : problem.group_outputs();
    const int summed = backward ? problem.group_outputs() : problem.group_inputs();
    double sum = bias != nullptr ? bias[channel] : 0;
    for (int tap = 0; tap < problem.window.taps(); ++tap) {
      const int y =
          backward ? rows.position(row, tap / cols.size) : rows.source(row, tap / cols.size);
      const int x =
          backward ? cols.position(col, tap % cols.size) : cols.source(col, tap % cols.size);
      if (backward ? y < 0 || x < 0 : !rows.inside(y) || !cols.inside(x)) continue;
      const int64_t pixel = backward
                                ? int64_t{(image * rows.out + y) * cols.out + x} * problem.out_pitch
                                : int64_t{(image * rows.in + y) * cols.in + x} * problem.in_pitch;
      for (int i = 0; i < summed; ++i) {
        const int other = channel / own * summed + i;
        const int pair = backward ? other * own + channel % own : channel * summed + i;
        sum += value_of(problem.type, source[pixel + other]) *
               filter[pair * problem.window.taps() + tap];
      }
    }
    const int64_t at =
        backward
            ? int64_t{(image * rows.in + row) * cols.in + col} * problem.in_channels + channel
            : int64_t{(image * rows.out + row) * cols.out + col} * problem.out_channels + channel;
    if (residual != nullptr) sum += value_of(problem.type, residual[at]);
    if (gate != nullptr) return problem.activation.gradient(value_of(problem.type, gate[at]), sum);
    return problem.activation(static_cast<float>(sum));
  }
};

__global__ void compute_samples(Reference reference, ConvTrial::Layout layout, float* expected) {
  const int64_t i = thread_index() * layout.sample_step;
  const int channel = i % layout.pitch;
  if (i >= layout.count || channel >= layout.channels) return;
  const int pixel = i / layout.pitch;
  const int side = reference.problem.pooled ? 2 : 1;
  float value = -kInfinity;
  for (int corner = 0; corner < side * side; ++corner) {
    value = fmaxf(value, reference(pixel / layout.cols / layout.rows,
                                   pixel / layout.cols % layout.rows * side + corner / 2,
                                   pixel % layout.cols * side + corner % 2, channel));
  }
  expected[thread_index()] = value;
}

__global__ void compare(const uint16_t* result, const float* expected, Type type,
                        ConvTrial::Layout layout, int* errors) {
  const int64_t i = thread_index();
  if (i >= layout.count) return;
  bool right = (result[i] == kPoison) == (i % layout.pitch >= layout.channels);
  if (result[i] != kPoison && i % layout.sample_step == 0) {
    // Half a unit in the last place, and the error of summing terms of about 1 in fp32.
    const float wanted = expected[i / layout.sample_step];
    const float tolerance = fabsf(wanted) / (type == Type::f16 ? 2048 : 256) + 1e-4F;
    right &= fabsf(value_of(type, result[i]) - wanted) <= tolerance;
  }
  if (!right) atomicAdd(errors, 1);
}

__global__ void compare_filter_gradient(ConvProblem p, const uint16_t* x, const uint16_t* dy,
                                        const float* result, const float* bias_result,
                                        int* errors) {
  const int64_t i = thread_index();
  if (i >= p.filter_count()) return;
  const Sweep& rows = p.window.rows;
  const Sweep& cols = p.window.cols;
  const int tap = i % p.window.taps();
  const int output = i / p.window.taps() / p.group_inputs();
  const int input =
      output / p.group_outputs() * p.group_inputs() + i / p.window.taps() % p.group_inputs();
  const int pixels = p.batch * rows.out * cols.out;
  double sum = 0, bias_sum = 0;
  for (int pixel = 0; pixel < pixels; ++pixel) {
    bias_sum += value_of(p.type, dy[pixel * p.out_pitch + output]);
    const int row = rows.source(pixel / cols.out % rows.out, tap / cols.size);
    const int col = cols.source(pixel % cols.out, tap % cols.size);
    if (!rows.inside(row) || !cols.inside(col)) continue;
    const int under = (pixel / cols.out / rows.out * rows.in + row) * cols.in + col;
    sum += value_of(p.type, x[under * p.in_pitch + input]) *
           value_of(p.type, dy[pixel * p.out_pitch + output]);
  }
  // The products are exact, and their sum is about a third of the square root of their number.
  const double tolerance = 1e-5 * sqrt(1.0 * pixels);
  if (!(fabs(result[i] - sum) <= tolerance)) atomicAdd(errors, 1);
  if (p.has_bias && !(fabs(bias_result[output] - bias_sum) <= tolerance)) atomicAdd(errors, 1);
}

}  // namespace

void set_padding(Sweep& sweep, int pad, int dilation) {
  sweep.pad = pad;
  sweep.dilation = dilation;
  sweep.out = (sweep.in + 2 * pad - (sweep.size - 1) * dilation - 1) / sweep.stride + 1;
}

ConvProblem square_conv(int batch, int rows, int cols, int inputs, int outputs, int size,
                        int stride) {
  ConvProblem problem{.type = Type::f16,
                      .batch = batch,
                      .in_channels = inputs,
                      .out_channels = outputs,
                      .window = {{}, {rows, 0, size, stride}, {cols, 0, size, stride}},
                      .in_pitch = inputs,
                      .out_pitch = outputs,
                      .has_bias = true,
                      .activation = {0.1F},
                      .constant_filter = true};
  set_padding(problem.window.rows, size / 2);
  set_padding(problem.window.cols, size / 2);
  return problem;
}

void BoundKernel::operator()(cudaStream_t stream) const {
  std::vector<void*> in;
  for (const DeviceMemory& input : inputs) in.push_back(input.get());
  void* out[] = {output.get(), second_output.get()};
  kernel.run({in, out, workspace.get(), stream});
}

ConvTrial::ConvTrial(const ConvProblem& problem, Pass pass, DeviceMemory source)
    : problem_(problem) {
  const Window& window = problem.window;
  const bool backward = pass == Pass::data_gradient;
  const int side = problem.pooled ? 2 : 1;
  const Layout x{window.rows.in, window.cols.in, problem.in_channels, problem.in_pitch};
  const Layout y{window.rows.out / side, window.cols.out / side, problem.out_channels,
                 problem.out_pitch};
  const auto pixels = [&](const Layout& of) { return int64_t{problem.batch} * of.rows * of.cols; };
  const auto random = [&](Type storage, int64_t rows, int channels, int pitch, float scale) {
    return random_rows(storage, problem_.type, rows, channels, pitch, scale);
  };

  const Layout& from = backward ? y : x;
  const float filter_scale = std::sqrt(3.0F / problem.group_inputs() / window.taps());
  layout_ = backward ? x : y;
  const int outputs = layout_.channels;
  const auto beside = [&](bool exists) {
    return exists ? random(problem_.type, pixels(layout_), outputs, outputs, 1) : nullptr;
  };
  inputs_ = {source ? source : random(problem_.type, pixels(from), from.channels, from.pitch, 1),
             random(Type::f32, problem.filter_count(), 1, 1, filter_scale),
             problem.has_bias ? random(Type::f32, outputs, 1, 1, 0.5F) : nullptr,
             beside(problem.has_residual), beside(problem.has_gate)};

  layout_.count = pixels(layout_) * layout_.pitch;
  layout_.sample_step = ceil_div(layout_.count, kMaxSamples);
  while (std::gcd(layout_.sample_step, layout_.pitch * layout_.cols) > 1) ++layout_.sample_step;
  result_ = allocate(layout_.count * size_of(problem_.type));
  expected_ = allocate(kMaxSamples * sizeof(float));
  errors_ = allocate(sizeof(int));
  const Reference reference{problem,
                            backward,
                            static_cast<const uint16_t*>(inputs_[0].get()),
                            static_cast<const float*>(inputs_[1].get()),
                            static_cast<const float*>(inputs_[2].get()),
                            static_cast<const uint16_t*>(inputs_[3].get()),
                            static_cast<const uint16_t*>(inputs_[4].get())};
  compute_samples<<<ceil_div(ceil_div(layout_.count, layout_.sample_step), kThreads), kThreads>>>(
      reference, layout_, static_cast<float*>(expected_.get()));
  check(cudaDeviceSynchronize(), "compute the reference");
}

BoundKernel ConvTrial::bind(const Candidate& candidate) const {
  BoundKernel bound{candidate.build().value(), inputs_, result_};
  if (bound.kernel.workspace > 0) bound.workspace = allocate(bound.kernel.workspace);
  if (problem_.has_filter_gradient)
    bound.second_output = allocate(problem_.filter_count() * sizeof(float));
  if (!bound.kernel.packing) return bound;
  const Kernel::Packing& packing = *bound.kernel.packing;
  const BoundKernel pack{{packing.run}, {inputs_[packing.input]}, allocate(packing.bytes)};
  pack(nullptr);
  bound.inputs[packing.input] = pack.output;
  return bound;
}

void ConvTrial::poison_result() const {
  check(cudaMemset(result_.get(), 0xff, layout_.count * size_of(problem_.type)),
        "poison the result");
}

int ConvTrial::count_errors(const BoundKernel& kernel) const {
  poison_result();
  check(cudaMemset(errors_.get(), 0, sizeof(int)), "clear a counter");
  kernel(nullptr);
  compare<<<ceil_div(layout_.count, kThreads), kThreads>>>(
      static_cast<const uint16_t*>(result_.get()), static_cast<const float*>(expected_.get()),
      problem_.type, layout_, static_cast<int*>(errors_.get()));
  if (problem_.has_filter_gradient) {
    compare_filter_gradient<<<ceil_div(problem_.filter_count(), kThreads), kThreads>>>(
        problem_, static_cast<const uint16_t*>(inputs_[4].get()),
        static_cast<const uint16_t*>(inputs_[0].get()),
        static_cast<const float*>(kernel.second_output.get()), nullptr,
        static_cast<int*>(errors_.get()));
  }
  return read_count(errors_);
}

int count_filter_gradient_errors(const ConvProblem& p, const Candidate& candidate) {
  const Kernel kernel = candidate.build().value();
  const size_t bytes = p.filter_count() * sizeof(float);
  const BoundKernel bound{
      kernel,
      {random_rows(p.type, p.type, p.batch * p.window.in_pixels(), p.in_channels, p.in_pitch, 1),
       random_rows(p.type, p.type, p.batch * p.window.out_pixels(), p.out_channels, p.out_pitch,
                   1)},
      allocate(bytes),
      allocate(kernel.workspace),
      allocate(p.out_channels * sizeof(float))};
  const DeviceMemory errors = allocate(sizeof(int));
  check(cudaMemset(errors.get(), 0, sizeof(int)), "clear a counter");
  check(cudaMemset(bound.output.get(), 0xff, bytes), "poison the result");
  check(cudaMemset(bound.workspace.get(), 0xff, kernel.workspace), "poison the workspace");
  bound(nullptr);
  compare_filter_gradient<<<ceil_div(p.filter_count(), kThreads), kThreads>>>(
      p, static_cast<const uint16_t*>(bound.inputs[0].get()),
      static_cast<const uint16_t*>(bound.inputs[1].get()),
      static_cast<const float*>(bound.output.get()),
      static_cast<const float*>(bound.second_output.get()), static_cast<int*>(errors.get()));
  return read_count(errors);
}

}  // namespace doppio::cuda
