#pragma once

#include "net/stretch.hpp"

namespace doppio {

/// Runs any range of a net's layers, forward or backward, and shows any blob. A range is one plan,
/// except where users' layers cut it.
class Passes {
 public:
  explicit Passes(std::shared_ptr<Network> network);

  Network& network() const { return *network_; }
  const Wiring& wiring() const { return bench_.wiring; }
  BlobTable& blobs() { return bench_.blobs; }
  /// Whether a whole pass needs more than one plan.
  bool is_cut() const { return !cuts_.empty(); }

  /// Gives every blob the shape that follows from the inputs'.
  void reshape();
  /// Returns the weighted sum of the range's losses.
  float forward(Range range);
  void backward(Range range);
  void clear_param_diffs();

  /// Notes that a solver's own plan has run a pass both ways and has written the outputs.
  void note_training_pass();
  /// Notes that a solver has then moved the weights, and has left its steps in their diffs.
  void note_update();

  Profile profile(int iterations, bool with_backward);

 private:
  template <class Kind>
  using Cache = std::map<Range, std::shared_ptr<Kind>>;

  template <class Kind>
  std::shared_ptr<Kind> stretch(Cache<Kind>& cache, Range range);
  std::shared_ptr<ForwardStretch> prepare_forward(Range range);
  void give_blobs(const Link& link);
  float forward_custom(const Link& link);
  void backward_custom(const Link& link);

  std::shared_ptr<Network> network_;
  Workbench bench_;
  std::vector<size_t> cuts_;  // The links that are users' layers and cannot join a plan.
  // Where a plan must end: before those, and around the layers that are planned in every pass.
  std::set<size_t> ends_;
  Cache<ForwardStretch> forward_;
  Cache<BackwardStretch> backward_;
  std::vector<std::shared_ptr<ForwardStretch>> ran_in_;  // By link.
  std::unique_ptr<Plan> clearing_;
  uint64_t clearing_revision_ = 0;
};

}  // namespace doppio
