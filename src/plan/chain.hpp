#pragma once

#include <optional>
#include <vector>

#include "graph/kernel.hpp"
#include "math/window.hpp"

namespace doppio {

/// Kernels that each slide a window over the result of the one before. Each thread takes a band of
/// the last one's lines, in steps, and computes for itself the lines of the others that lie under
/// it.
class Chain {
 public:
  struct Link {
    LineRoutine routine;
    Sweep rows;
    size_t inputs;      ///< How many it has. The first is the image.
    size_t line_bytes;  ///< Of its result.
  };

  Chain(std::vector<Link> links, int64_t batch, int threads);

  size_t workspace() const { return bands_.size() * band_bytes(); }
  /// The most lines of a link's result that any band needs.
  int64_t most_lines(size_t link) const;
  int64_t steps_per_band() const { return std::ssize(bands_.back()); }
  /// What a thread keeps from one step for the next.
  size_t kept_bytes() const;

  /// The launch has the inputs of one link after another, and the output of the last. With `only`,
  /// one link does its work alone, which is of no use but to time it.
  void run(const Launch& launch, std::optional<size_t> only = {}) const;

 private:
  class Scroll;
  class Worker;
  /// How many lines of a link's result a step needs, and how many of them the next needs too.
  struct Demand {
    int held, kept;
  };

  /// The lines of a link's result that lie under these of the last one's.
  Lines under(Lines lines, size_t link) const;
  Demand demand(size_t link, int step) const;
  /// A thread's memory for a link's result, and for all of them, in steps of so many lines.
  size_t scroll_bytes(size_t link, int step) const;
  size_t own_bytes(int step) const;
  size_t band_bytes() const;

  std::vector<Link> links_;
  int step_ = 1;
  std::vector<std::vector<Lines>> bands_;  // Their steps, each within one image.
};

}  // namespace doppio
