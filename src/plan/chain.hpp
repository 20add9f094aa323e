#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/kernel.hpp"
#include "math/window.hpp"

namespace doppio {

/// Convolutions that each read the result of the one before. Each thread takes a band of the last
/// one's lines, and computes for itself whatever lines of the others lie under it.
class Chain {
 public:
  struct Link {
    LineRoutine routine;
    Sweep rows;
    size_t inputs;      ///< How many operands it has.
    size_t line_bytes;  ///< Of its result.
  };

  Chain(std::vector<Link> links, int64_t batch, int threads);

  size_t workspace() const { return bands_ * own_bytes_; }
  /// The most lines of a link's result that any thread computes.
  int64_t most_lines(size_t link) const;
  /// How often a thread goes through all the links.
  int64_t steps() const;

  /// The launch has the inputs of one link after another, and the output of the last. With `only`,
  /// one link does its work alone, which is of no use but to time it.
  void run(const Launch& launch, std::optional<size_t> only = {}) const;

 private:
  Lines band(int64_t index) const;
  /// The lines of a link's result that lie under those of the last.
  Lines under(Lines lines, size_t link) const;
  int64_t capacity(size_t link, int64_t step) const;
  size_t own_bytes(int64_t step) const;
  void run_band(const Launch& launch, int64_t index, std::optional<size_t> only) const;

  std::vector<Link> links_;
  int64_t lines_, bands_, step_;
  size_t own_bytes_;
};

}  // namespace doppio
