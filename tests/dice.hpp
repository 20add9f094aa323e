#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace doppio {

/// Random test data that is the same with every standard library.
class Dice {
 public:
  explicit Dice(uint32_t seed = 1) : engine_(seed) {}

  /// A whole number from a range that includes both ends.
  int operator()(int least, int most) {
    return least + static_cast<int>(engine_() % (most - least + 1));
  }
  bool one_in(int count) { return (*this)(1, count) == 1; }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[engine_() % choices.size()];
  }
  std::vector<float> uniform(int64_t count, float least = -1, float most = 1) {
    std::vector<float> values(count);
    for (float& value : values) {
      value = least + (most - least) * static_cast<float>(engine_() >> 8) * 0x1p-24f;
    }
    return values;
  }

 private:
  std::mt19937 engine_;
};

}  // namespace doppio
