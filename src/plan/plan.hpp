#pragma once

#include <array>

#include "doppio/profile.hpp"
#include "graph/backend.hpp"
#include "graph/graph.hpp"
#include "plan/options.hpp"
#include "plan/schedule.hpp"

namespace doppio {

/// A graph, compiled for one backend: kernels chosen, memory laid out and addresses bound.
class Plan {
 public:
  /// Changes the graph, which is of no use afterwards.
  Plan(Graph& graph, std::shared_ptr<Backend> backend, const PlanOptions& options);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// Queues one run. Reading a buffer that it writes waits for it.
  void run();

  /// Runs the plan many times, and with it any change that it makes to its buffers.
  Profile profile(int iterations);

 private:
  /// The steps of one stage.
  struct Sequence {
    std::vector<Step> steps;
    /// In a stage that can be skipped: the buffers that it reads, and their versions' last sum.
    std::vector<SharedBuffer> sources;
    uint64_t versions = 0;

    bool became_stale();
  };

  void run_main();

  std::shared_ptr<Backend> backend_;
  Memory memory_;
  size_t bytes_ = 0;
  std::vector<SharedBuffer> read_, written_;
  Sequence prepare_, convert_inputs_, main_, convert_outputs_;
  std::vector<std::pair<size_t, Job::Part>> parts_;  ///< Each with its step of the main stage.
  bool has_run_ = false;
  std::function<void()> replay_;
};

}  // namespace doppio
