#include "backends/cpu/backend.hpp"

#include <chrono>
#include <cstring>
#include <fstream>
#include <mutex>
#include <utility>

#include "backends/cpu/blocks.hpp"
#include "backends/cpu/column_sums.hpp"
#include "backends/cpu/conv/candidates.hpp"
#include "backends/cpu/conv/pool.hpp"
#include "backends/cpu/conv/routines.hpp"
#include "backends/cpu/exp_sums.hpp"
#include "backends/cpu/lrn.hpp"
#include "backends/cpu/portable.hpp"
#include "core/parallel.hpp"
#include "core/resources.hpp"
#include "doppio/error.hpp"

namespace doppio::cpu {
namespace {

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  return "CPU";
}

Candidates fast_candidates(const Task& task) {
  for (const auto offer : {block_candidates, column_sum_candidates, exp_sum_candidates,
                           lrn_candidates, pool_candidates, small_window_candidates}) {
    if (Candidates list = offer(task); !list.empty()) return list;
  }
  if (std::holds_alternative<op::Convolution>(task.op)) return convolutions(task.conv_problem());
  if (std::holds_alternative<op::DataGradient>(task.op)) return data_gradients(task.conv_problem());
  if (std::holds_alternative<op::FilterGradient>(task.op)) {
    return filter_gradients(task.conv_problem());
  }
  if (std::holds_alternative<op::MatMul>(task.op)) return matrix_products(task.matrix_problem());
  return {};
}

/// Keeps a block that is no longer in use for the next that fits in it. A net whose input changes
/// its size replaces its plan at every pass, and mapping new pages takes as long as a small pass.
class Recycler : public std::enable_shared_from_this<Recycler> {
 public:
  Memory allocate(size_t bytes) {
    constexpr size_t kLeast = size_t{128} << 10, kMost = size_t{32} << 20;
    if (bytes < kLeast || bytes > kMost) return allocate_on_host(bytes);
    const std::scoped_lock lock(mutex_);
    Block block = std::exchange(spare_, {});
    if (block.bytes < bytes) {
      block = {allocate_on_host(bytes), bytes};
    } else {
      std::memset(block.memory.get(), 0, bytes);
    }
    return {block.memory.get(),
            [self = shared_from_this(), block](std::byte*) { self->keep(block); }};
  }

 private:
  struct Block {
    Memory memory;
    size_t bytes = 0;
  };

  void keep(const Block& block) {
    const std::scoped_lock lock(mutex_);
    if (block.bytes > spare_.bytes) spare_ = block;
  }

  std::mutex mutex_;
  Block spare_;
};

class CpuBackend final : public Backend {
 public:
  bool is_host() const override { return true; }
  size_t capacity() const override {
    static const size_t bytes = available_memory();
    return bytes;
  }
  Memory allocate(size_t bytes) override { return recycler_->allocate(bytes); }
  Memory allocate_staging(size_t bytes) override { return allocate_on_host(bytes); }
  void copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  std::function<void()> mark() override {
    return [] {};
  }

  std::string identity() const override {
    static const std::string name = processor_name();
    return text(name, ", ", routines().name, ", ", thread_count(), " threads");
  }

  Candidates candidates(const Task& task) override {
    Candidates all = fast_candidates(task);
    all.push_back({"portable", [task] { return portable_kernel(task); }});
    return all;
  }

  void run(std::span<const Step> steps) override {
    for (const Step& step : steps) step(nullptr);
  }
  std::function<void()> record(std::span<const Step> steps) override {
    return [this, steps] { run(steps); };
  }
  double time(const std::function<void()>& action) override {
    const auto start = std::chrono::steady_clock::now();
    action();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
        .count();
  }

 private:
  std::shared_ptr<Recycler> recycler_ = std::make_shared<Recycler>();
};

}  // namespace

std::shared_ptr<Backend> open() { return std::make_shared<CpuBackend>(); }

std::string describe() {
  return text("Name: ", processor_name(), "\nInstruction set: ", routines().name,
              "\nThreads: ", thread_count(), "\n");
}

}  // namespace doppio::cpu
