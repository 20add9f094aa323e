#include "plan/tuner.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>

#include "core/parallel.hpp"
#include "doppio/error.hpp"

namespace doppio {
namespace {

/// Scratch tensors on which a task's kernels can be tried.
class Bench {
 public:
  Bench(Backend& backend, const Task& task) : backend_(backend), task_(task) {
    for (const auto& tensor : task.inputs) operands_.inputs.push_back(allocate(tensor));
    for (const auto& tensor : task.outputs) operands_.outputs.push_back(allocate(tensor));
    // An InnerProduct tends to follow a ReLU, and some kernels gain from its zeros.
    if (backend.is_host() && std::holds_alternative<op::MatMul>(task.op) &&
        task.inputs[1]->steady) {
      auto* const a = static_cast<float*>(operands_.inputs[0]);
      for (int64_t i = 0; i < task.inputs[0]->shape.count(); i += 2) a[i] = 0;
    }
  }

  double time(const Kernel& kernel) {
    const Memory workspace = backend_.allocate(kernel.workspace);
    const Memory packed = backend_.allocate(kernel.packing ? kernel.packing->bytes : 0);
    std::vector<Step> steps{{kernel.run, operands_.inputs, operands_.outputs, workspace.get()}};
    if (kernel.packing) {
      const int input = kernel.packing->input;
      const Step pack{kernel.packing->run, {operands_.inputs[input]}, {packed.get()}};
      steps[0].inputs[input] = packed.get();
      backend_.run({&pack, 1});
      backend_.wait();
      if (!task_.inputs[input]->steady) steps.insert(steps.begin(), pack);
    }
    return time_steps(backend_, steps);
  }

 private:
  void* allocate(const std::optional<Tensor>& tensor) {
    if (!tensor) return nullptr;
    const size_t bytes = tensor->shape[0] * tensor->strides()[0] * size_of(tensor->type);
    void* address = memory_.emplace_back(backend_.allocate(bytes)).get();
    // Untouched pages would all be the same page of zeros, which never leaves the cache.
    if (backend_.is_host()) std::fill_n(static_cast<char*>(address), bytes, 0x3c);
    return address;
  }

  Backend& backend_;
  const Task& task_;
  std::vector<Memory> memory_;
  Step operands_;
};

}  // namespace

double time_steps(Backend& backend, const std::vector<Step>& steps) {
  constexpr double kEnoughMs = 1;
  backend.run(steps);
  const double once = backend.time([&] { backend.run(steps); });
  if (once > 20 * kEnoughMs) return once;

  const int repeats = static_cast<int>(std::clamp(kEnoughMs / once, 1.0, 20.0));
  std::vector<Step> chain;
  for (int i = 0; i < repeats; ++i) chain.append_range(steps);
  for (int i = 0; i < std::ssize(chain); ++i) chain[i].after.assign(i > 0 ? 1 : 0, i - 1);
  const std::function<void()> replay = backend.record(chain);
  return std::min({backend.time(replay), backend.time(replay), backend.time(replay)}) / repeats;
}

/// The fastest kernel for each signature, as a file keeps them. A process reads the file once,
/// since a net whose input changes its size makes a plan for every pass.
class Records {
 public:
  /// Without a folder, they last as long as the process.
  static Records& of(const std::string& folder, const std::string& device) {
    static std::map<std::pair<std::string, std::string>, Records> all;
    const std::scoped_lock lock(mutex);
    return all.try_emplace({folder, device}, folder, device).first->second;
  }

  Records(const std::string& folder, const std::string& device) {
    if (folder.empty()) return;
    path_ = text(folder, "/tuning-", std::hex, std::hash<std::string>{}(device + DOPPIO_VERSION),
                 ".tsv");
    std::ifstream file(path_);
    for (std::string line; std::getline(file, line);) {
      const size_t tab = line.find('\t');
      if (tab != std::string::npos) winners_[line.substr(0, tab)] = line.substr(tab + 1);
    }
  }

  std::string find(const std::string& signature) const {
    const std::scoped_lock lock(mutex);
    const auto found = winners_.find(signature);
    return found == winners_.end() ? "" : found->second;
  }

  // Appending whole lines lets processes share the file. Failing to costs only another timing.
  void add(const std::string& signature, const std::string& name) {
    const std::scoped_lock lock(mutex);
    winners_[signature] = name;
    if (path_.empty()) return;
    std::error_code ignored;
    std::filesystem::create_directories(path_.parent_path(), ignored);
    std::ofstream(path_, std::ios::app) << signature + '\t' + name + '\n';
  }

 private:
  static inline std::mutex mutex;
  std::filesystem::path path_;
  std::map<std::string, std::string> winners_;
};

Tuner::Tuner(Backend& backend, const PlanOptions& options)
    : backend_(backend),
      options_(options),
      records_(Records::of(options.cache_folder, backend.identity())) {}

Tuner::Choice Tuner::choose(Task task) {
  task.allow_bf16 = backend_.is_host() && options_.precision == Precision::bf16;
  task.fixed_order = options_.deterministic;
  std::optional<OneThread> alone;
  if (task.alone) alone.emplace();
  Candidates candidates = backend_.candidates(task);
  const Candidate portable = candidates.back();
  candidates.pop_back();
  if (options_.optimize && !candidates.empty()) {
    if (candidates.size() > 1 && !options_.deterministic) {
      const std::string signature = task.signature();
      const auto winner = std::ranges::find(candidates, records_.find(signature), &Candidate::name);
      if (winner != candidates.end()) {
        std::rotate(candidates.begin(), winner, winner + 1);
      } else if (auto choice = options_.tune ? fastest(task, candidates) : std::nullopt) {
        records_.add(signature, choice->name);
        return std::move(*choice);
      }
    }
    for (const Candidate& candidate : candidates) {
      if (auto kernel = candidate.build()) return {candidate.name, std::move(*kernel)};
    }
  }
  return {portable.name, portable.build().value()};
}

std::optional<Tuner::Choice> Tuner::fastest(const Task& task, const Candidates& candidates) {
  Bench bench(backend_, task);
  std::optional<Choice> best;
  double best_ms = 0;
  for (const Candidate& candidate : candidates) {
    std::optional<Kernel> kernel = candidate.build();
    if (!kernel) continue;
    const double ms = bench.time(*kernel);
    VLOG(1) << task.signature() << ": " << candidate.name << " takes " << ms * 1000 << " us";
    if (best && ms >= best_ms) continue;
    best = Choice{candidate.name, std::move(*kernel)};
    best_ms = ms;
  }
  return best;
}

}  // namespace doppio
