#pragma once

#include <optional>

#include "core/queue.hpp"
#include "graph/kernel.hpp"
#include "graph/task.hpp"

namespace doppio {

/// A kernel's routine, bound to addresses.
struct Step {
  Routine routine;
  std::vector<void*> inputs;
  std::vector<void*> outputs;
  void* workspace = nullptr;
  /// The earlier steps that must finish first. It may overlap any other.
  std::vector<int> after;

  void operator()(void* stream) const { routine({inputs, outputs, workspace, stream}); }
};

/// A device that offers kernels and runs them. One thread at a time may use it.
class Backend : public Queue {
 public:
  /// Names the hardware and the libraries: timings hold for as long as it stays the same.
  virtual std::string identity() const = 0;
  /// Whether, in 16 bits, it has fast kernels for what plan/fuse_gradients and plan/fold_norms
  /// make.
  virtual bool fuses_gradients() const { return false; }
  /// Never empty, and the last candidate is the portable one, which never declines.
  virtual Candidates candidates(const Task& task) = 0;

  /// Queues the steps one after the other.
  virtual void run(std::span<const Step> steps) = 0;
  /// A function that queues the steps at the least cost. They must outlive it.
  virtual std::function<void()> record(std::span<const Step> steps) = 0;
  /// How many milliseconds the device takes for the work that `action` queues.
  virtual double time(const std::function<void()>& action) = 0;
};

/// What the CUDA backend's library exports, under the name `doppio_gpu_plugin`.
struct GpuPlugin {
  int (*count)();
  std::string (*describe)(int gpu);
  std::shared_ptr<Backend> (*open)(int gpu);
};

}  // namespace doppio
