#include "backends/cuda/cudnn_graph.hpp"

#include <algorithm>
#include <array>
#include <deque>

#include "backends/cuda/cublas_library.hpp"
#include "doppio/error.hpp"

namespace doppio::cuda {
namespace {

void check(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail("cuDNN could not ", action, ": ", cudnnGetErrorString(status));
}

/// A backend descriptor. It keeps alive the descriptors that it refers to.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t raw = nullptr;
    check(cudnnBackendCreateDescriptor(type, &raw), "create a descriptor");
    raw_.reset(raw, cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const std::vector<T>& values) {
    check(cudnnBackendSetAttribute(raw(), name, type, std::ssize(values), values.data()),
          "describe a convolution");
    return *this;
  }
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, std::vector<T>{value});
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<int64_t>& values) {
    return set(name, CUDNN_TYPE_INT64, values);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part) {
    parts_.push_back(part);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.raw());
  }

  /// False if cuDNN does not support what was described.
  bool finalize() const { return cudnnBackendFinalize(raw()) == CUDNN_STATUS_SUCCESS; }
  const Descriptor& finalized() const {
    check(cudnnBackendFinalize(raw()), "finish a descriptor");
    return *this;
  }

  /// Overwrites the start of `values`, and returns as many as there were.
  template <class T>
  std::vector<T> get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                     std::vector<T> values) const {
    int64_t count = 0;
    check(cudnnBackendGetAttribute(raw(), name, type, std::ssize(values), &count, values.data()),
          "read a descriptor");
    values.resize(std::min<size_t>(count, values.size()));
    return values;
  }
  std::vector<Descriptor> get(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                              int most) const {
    std::vector<Descriptor> parts;
    std::vector<cudnnBackendDescriptor_t> raws(most);
    for (auto& raw : raws) raw = parts.emplace_back(type).raw();
    parts.erase(parts.begin() + std::ssize(get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws)),
                parts.end());
    for (Descriptor& part : parts) part.parts_.push_back(*this);
    return parts;
  }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> raw_;
};

constexpr int64_t kX = 'x', kFilter = 'w', kY = 'y';

/// One field of each spatial axis. cuDNN wants at least two axes.
std::vector<int64_t> spatial(const Window& window, int Sweep::* field) {
  if (window.is_planar()) return {window.rows.*field, window.cols.*field};
  return {window.depth.*field, window.rows.*field, window.cols.*field};
}

Descriptor channels_last(const ConvProblem& problem, int64_t id, int64_t items, int64_t channels,
                         int Sweep::* extent) {
  std::vector<int64_t> dims = spatial(problem.window, extent);
  dims.insert(dims.begin(), {items, channels});
  std::vector<int64_t> strides(dims.size(), 1);
  strides[0] = channels;
  for (size_t axis = dims.size() - 1; axis >= 2; --axis) {
    strides[axis] = strides[0];
    strides[0] *= dims[axis];
  }
  constexpr std::array kTypes{CUDNN_DATA_FLOAT, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16};
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
           kTypes[static_cast<int>(problem.type)])
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, dims)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{16})
      .finalized();
}

Descriptor convolution(const Window& window) {
  const std::vector<int64_t> pads = spatial(window, &Sweep::pad);
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{std::ssize(pads)})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, pads)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, pads)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, spatial(window, &Sweep::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, spatial(window, &Sweep::stride))
      .finalized();
}

/// What cuDNN calls the parts of each pass.
struct PassNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t x, filter, y, convolution, alpha, beta;
};

#define DOPPIO_PASS_NAMES(operation, prefix, x, w, y)             \
  PassNames {                                                     \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##operation##_DESCRIPTOR, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##x,          \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##w,          \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##y,          \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_CONV_DESC,    \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_ALPHA,        \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_BETA          \
  }
constexpr std::array kPassNames{DOPPIO_PASS_NAMES(FORWARD, FORWARD, X, W, Y),
                                DOPPIO_PASS_NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                DOPPIO_PASS_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};

Descriptor operation(const ConvProblem& p, ConvPass pass) {
  const PassNames& names = kPassNames[static_cast<int>(pass)];
  return Descriptor(names.operation)
      .set(names.x, channels_last(p, kX, p.batch, p.in_channels, &Sweep::in))
      .set(names.filter, channels_last(p, kFilter, p.out_channels, p.group_inputs(), &Sweep::size))
      .set(names.y, channels_last(p, kY, p.batch, p.out_channels, &Sweep::out))
      .set(names.convolution, convolution(p.window))
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.f)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.f)
      .finalized();
}

/// Whether an engine keeps the accuracy that was asked for, and is ready without a compiler.
bool is_acceptable(const Descriptor& config, const ConvProblem& problem, bool fixed_order) {
  const Descriptor engine =
      config.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  const auto numerics =
      engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                 std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
  const auto behaviours =
      engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                 std::vector<cudnnBackendBehaviorNote_t>(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
  const bool true_fp32 = problem.type == Type::f32 && !problem.allow_tf32;
  return !std::ranges::contains(behaviours, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) &&
         std::ranges::none_of(numerics, [&](cudnnBackendNumericalNote_t note) {
           return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
                  note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
                  note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13 ||
                  (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && fixed_order) ||
                  (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && true_fp32);
         });
}

std::optional<CudnnEngine> build(cudnnHandle_t handle, const Descriptor& config) {
  constexpr int64_t kMostWorkspace = int64_t{2} << 30;
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  if (!plan.finalize()) return std::nullopt;
  const int64_t bytes =
      plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, std::vector<int64_t>(1))
          .at(0);
  if (bytes > kMostWorkspace) return std::nullopt;

  const auto run = [handle, plan](void* x, void* filter, void* y, void* workspace, void* stream) {
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, std::vector{kX, kFilter, kY})
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::vector{x, filter, y})
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace);
    check(cudnnSetStream(handle, static_cast<cudaStream_t>(stream)), "use a stream");
    check(cudnnBackendExecute(handle, plan.raw(), pack.finalized().raw()), "run a convolution");
  };
  return CudnnEngine{static_cast<size_t>(bytes), run};
}

}  // namespace

cudnnHandle_t CudnnHandle::get() {
  if (!handle_) {
    // cuDNN loads cuBLASLt too, but does not search the folders in which the build found it.
    cublas_symbol("cublasLtCreate");
    cudnnHandle_t raw = nullptr;
    check(cudnnCreate(&raw), "start");
    handle_.reset(raw, cudnnDestroy);
  }
  return handle_.get();
}

/// The configurations that have not been tried yet.
struct CudnnEngines::Search {
  std::deque<Descriptor> configs;

  Search(cudnnHandle_t handle, const ConvProblem& problem, ConvPass pass) {
    Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation(problem, pass))
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
    if (!graph.finalize()) return;
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
      heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
          .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
      if (!heuristics.finalize()) continue;
      const auto found =
          heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 64);
      configs.append_range(found);
    }
  }
};

std::optional<CudnnEngine> CudnnEngines::at(size_t rank) {
  if (!search_) search_ = std::make_shared<Search>(handle_.get(), problem_, pass_);
  for (auto& configs = search_->configs; built_.size() <= rank; configs.pop_front()) {
    if (configs.empty()) return std::nullopt;
    if (!is_acceptable(configs.front(), problem_, fixed_order_)) continue;
    if (auto engine = build(handle_.get(), configs.front())) built_.push_back(std::move(*engine));
  }
  return built_[rank];
}

}  // namespace doppio::cuda
