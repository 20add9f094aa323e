#include <memory>

#include "backends/cpu/conv/candidates.hpp"
#include "backends/cpu/conv/product.hpp"
#include "backends/cpu/conv/sparse_vector.hpp"
#include "core/parallel.hpp"

namespace doppio::cpu {
namespace {

Kernel blocked_product(const MatrixProblem& p, Multiplier::Options options) {
  const auto multiplier = std::make_shared<const Multiplier>(
      Product{.cols = p.cols,
              .a_rows = Offsets(p.rows, p.transpose_a ? 1 : p.depth),
              .a_depth = Offsets(p.depth, p.transpose_a ? p.rows : 1),
              .b_depth = Offsets(p.depth, p.transpose_b ? 1 : p.cols),
              .b_step = p.transpose_b ? p.depth : 1,
              .c_rows = Offsets(p.rows, p.cols)},
      options);
  Kernel kernel{[=](const Launch& launch) {
    multiplier->run(launch.in<float>(0), launch.in<float>(1), launch.out<float>());
  }};
  if (options.packed) {
    kernel.packing = {1, multiplier->packed_bytes(), [=](const Launch& launch) {
                        multiplier->pack(launch.in<float>(0), launch.out<float>());
                      }};
  }
  return kernel;
}

/// With few rows the time goes to reading b, and a transposed b is best read as it lies.
Kernel dot_products(const MatrixProblem& p) {
  const Partition parts = Partition::by_size(p.cols, 16, 16);
  return {[=](const Launch& launch) {
    parallel_for(parts.count, ceil_div(2048, p.depth + 1), [&](int64_t first, int64_t last) {
      for (int64_t part = first; part < last; ++part) {
        routines().dot_products({.rows = static_cast<int>(p.rows),
                                 .cols = static_cast<int>(parts.length(part)),
                                 .depth = p.depth,
                                 .a = launch.in<float>(0),
                                 .b = launch.in<float>(1) + parts.first(part) * p.depth,
                                 .c = launch.out<float>() + parts.first(part),
                                 .pitch = p.cols});
      }
    });
  }};
}

}  // namespace

Candidates matrix_products(const MatrixProblem& problem) {
  const Division division = likely_division(problem.rows, problem.cols);
  Candidates list;
  for (const bool packed : {problem.constant_b, !problem.constant_b}) {
    list.push_back({packed ? "packed" : "streamed",
                    [=] { return blocked_product(problem, {division, packed}); }});
  }
  if (problem.transpose_b && (!problem.transpose_a || problem.rows == 1) && problem.rows <= 32) {
    list.insert(problem.rows <= 4 ? list.begin() : list.end(),
                {"dot", [=] { return dot_products(problem); }});
  }
  // It doubles the weights' memory, so it waits for the tuner.
  if (problem.rows == 1 && problem.transpose_b && problem.constant_b)
    list.push_back({"nonzeros", [=] { return sparse_vector_product(problem); }});
  return list;
}

}  // namespace doppio::cpu
