#include "backends/cpu/conv/sparse_vector.hpp"

#include <algorithm>

#include "backends/cpu/conv/offsets.hpp"
#include "backends/cpu/conv/partition.hpp"
#include "backends/cpu/conv/routines.hpp"
#include "core/parallel.hpp"

namespace doppio::cpu {

Kernel sparse_vector_product(const MatrixProblem& problem) {
  const int64_t depth = problem.depth;
  // Each part of the columns is a dense matrix of its own.
  const Partition parts = Partition::by_count(problem.cols, thread_count(), kCacheLine);
  const auto for_each_part = [=](auto visit) {
    parallel_for(parts.count, 1, [&](int64_t part, int64_t last) {
      for (; part < last; ++part) visit(parts.first(part), parts.length(part));
    });
  };
  const auto pack = [=](const Launch& launch) {
    constexpr int64_t kBlock = 64;
    const std::vector<int64_t> offsets = progression(kBlock, 1);
    for_each_part([&](int64_t col, int64_t cols) {
      for (int64_t k = 0; k < depth; k += kBlock) {
        routines().gather({.rows = static_cast<int>(std::min(kBlock, depth - k)),
                           .cols = static_cast<int>(cols),
                           .from = launch.in<float>(0) + col * depth + k,
                           .row_offsets = offsets.data(),
                           .step = depth,
                           .to = launch.out<float>() + col * depth + k * cols,
                           .pitch = cols,
                           .width = static_cast<int>(cols)});
      }
    });
  };
  const auto run = [=](const Launch& launch) {
    const float* a = launch.in<float>(0);
    auto* const terms = static_cast<int64_t*>(launch.workspace);
    int64_t count = 0;
    for (int64_t k = 0; k < depth; count += a[k++] != 0) terms[count] = k;
    for_each_part([&](int64_t col, int64_t cols) {
      routines().sum_terms({.cols = cols,
                            .count = count,
                            .terms = terms,
                            .a = a,
                            .b = launch.in<float>(1) + col * depth,
                            .c = launch.out<float>() + col});
    });
  };
  return {run, depth * sizeof(int64_t),
          Kernel::Packing{1, depth * problem.cols * sizeof(float), pack}};
}

}  // namespace doppio::cpu
