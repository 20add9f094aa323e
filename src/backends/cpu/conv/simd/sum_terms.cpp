#include "backends/cpu/conv/simd/vector.hpp"

namespace doppio::cpu::DOPPIO_ISA {
namespace {

/// Memory is fastest when it serves several streams, each in a part of b of its own.
constexpr int kStreams = 4;

template <int kTerms>
void add_terms(const TermsJob job, int64_t first, int64_t step) {
  float factors[kTerms];
  const float* rows[kTerms];
  DOPPIO_UNROLLED for (int i = 0; i < kTerms; ++i) {
    const int64_t k = job.terms[first + i * step];
    factors[i] = job.a[k];
    rows[i] = job.b + k * job.cols;
  }
  const auto add = [&](int64_t col, int lanes) {
    Vector sum{};
    DOPPIO_UNROLLED for (int i = 0; i < kTerms; ++i) {
      sum = multiply_add(sum, factors[i], load(rows[i] + col, lanes));
    }
    store(job.c + col, load(job.c + col, lanes) + sum, lanes);
  };
  int64_t col = 0;
  for (; col + kLanes <= job.cols; col += kLanes) add(col, kLanes);
  if (col < job.cols) add(col, static_cast<int>(job.cols - col));
}

}  // namespace

[[gnu::flatten]] void sum_terms(const TermsJob& job) {
  for (int64_t col = 0; col < job.cols; ++col) job.c[col] = 0;
  const int64_t length = job.count / kStreams;
  for (int64_t i = 0; i < length; ++i) add_terms<kStreams>(job, i, length);
  for (int64_t i = kStreams * length; i < job.count; ++i) add_terms<1>(job, i, 0);
}

}  // namespace doppio::cpu::DOPPIO_ISA
