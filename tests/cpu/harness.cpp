#include "cpu/harness.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

namespace doppio::cpu {
namespace {

constexpr float kUntouched = 12345;

std::vector<float> dirty_memory(size_t bytes) { return std::vector<float>(bytes / 4, NAN); }

std::vector<float> run(const Kernel& kernel, std::vector<void*> inputs, size_t output_size,
                       int64_t lines = 0) {
  std::vector<float> packed, output(output_size, kUntouched);
  if (kernel.packing) {
    packed = dirty_memory(kernel.packing->bytes);
    void* const from[] = {inputs[kernel.packing->input]};
    void* const to[] = {packed.data()};
    kernel.packing->run({from, to});
    inputs[kernel.packing->input] = packed.data();
  }
  std::vector<float> workspace = dirty_memory(kernel.workspace);
  void* const outputs[] = {output.data()};
  if (lines == 0) {
    kernel.run({inputs, outputs, workspace.data()});
  } else {
    for (int64_t line = lines; line > 0; --line)
      kernel.run_lines({inputs, outputs}, {line - 1, line});
  }
  return output;
}

void expect_near(const std::vector<float>& actual, const Expected& expected) {
  double error = 0, norm = 0;
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    const int64_t row = i / expected.pitch, col = i % expected.pitch;
    if (col >= expected.cols) {
      ASSERT_EQ(actual[i], kUntouched) << "in the gap after row " << row;
      continue;
    }
    const double right = expected.data[row * expected.cols + col];
    error += (actual[i] - right) * (actual[i] - right);
    norm += right * right;
  }
  EXPECT_LE(std::sqrt(error), 1e-5 * std::sqrt(norm));
}

/// A tensor ends with its last element, so that a sanitizer sees any access beyond it.
int64_t extent(int64_t rows, int64_t cols, int64_t pitch) {
  return rows > 0 ? (rows - 1) * pitch + cols : 0;
}

}  // namespace

Tensor Tensor::random(int64_t rows, int64_t cols, int64_t pitch) {
  std::minstd_rand engine(rows * 31 + cols);
  std::uniform_real_distribution<float> uniform(-1, 1);
  Tensor tensor{rows, cols, pitch, std::vector<float>(extent(rows, cols, pitch))};
  for (int64_t i = 0; i < std::ssize(tensor.data); ++i) {
    tensor.data[i] = i % pitch < cols ? uniform(engine) : NAN;
  }
  return tensor;
}

void Tensor::zero_below(float floor) {
  std::ranges::replace_if(data, [=](float x) { return x < floor; }, 0);
}

void expect_all_match(const Candidates& candidates, const std::vector<Tensor*>& inputs,
                      const Expected& expected, int64_t lines) {
  ASSERT_FALSE(candidates.empty());
  std::vector<void*> addresses;
  for (Tensor* input : inputs) addresses.push_back(input ? input->data.data() : nullptr);
  const size_t size = extent(expected.rows, expected.cols, expected.pitch);
  std::set<std::string> names;
  for (const Candidate& candidate : candidates) {
    SCOPED_TRACE(candidate.name);
    EXPECT_TRUE(names.insert(candidate.name).second);
    const std::optional<Kernel> kernel = candidate.build();
    ASSERT_TRUE(kernel);
    const std::vector<float> output = run(*kernel, addresses, size);
    expect_near(output, expected);
    EXPECT_TRUE(output == run(*kernel, addresses, size));
    if (kernel->run_lines) {
      EXPECT_TRUE(output == run(*kernel, addresses, size, lines));
    }
  }
}

}  // namespace doppio::cpu
