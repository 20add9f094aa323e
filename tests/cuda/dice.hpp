#pragma once

#include <random>

namespace doppio::cuda {

/// Draws whole numbers from a range that includes both ends.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  int operator()(int low, int high) { return std::uniform_int_distribution(low, high)(engine_); }

 private:
  std::mt19937 engine_;
};

}  // namespace doppio::cuda
