#include "backends/cuda/cublas.hpp"

#include <array>

#include "backends/cuda/check.hpp"
#include "backends/cuda/cublas_library.hpp"

namespace doppio::cuda {
namespace {

constexpr int kShortlist = 4;

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLAS could not ", action, ": ", DOPPIO_CUBLAS(GetStatusString)(status));
}

/// A row-major matrix, which cuBLAS sees as its transpose.
cublasLtMatrixLayoutOpaque_t layout(Type type, int64_t rows, int64_t cols, bool transposed,
                                    int32_t copies) {
  constexpr std::array kTypes{CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF};
  const int64_t width = transposed ? rows : cols, height = transposed ? cols : rows;
  cublasLtMatrixLayoutOpaque_t layout{};
  check(DOPPIO_CUBLAS(MatrixLayoutInit_internal)(
            &layout, sizeof layout, kTypes[std::to_underlying(type)], width, height, width),
        "describe a matrix");
  const auto set = [&](cublasLtMatrixLayoutAttribute_t which, auto value) {
    check(DOPPIO_CUBLAS(MatrixLayoutSetAttribute)(&layout, which, &value, sizeof value),
          "describe a matrix");
  };
  if (copies > 1) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, copies);
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * cols);
  }
  return layout;
}

/// In cuBLAS's column-major terms the product is c' = b' a'.
struct Product {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t a, b, c;

  Product(const MatrixProblem& p, int copies)
      : a(layout(p.type, p.rows, p.depth, p.transpose_a, copies)),
        b(layout(p.type, p.depth, p.cols, p.transpose_b, copies)),
        c(layout(Type::f32, p.rows, p.cols, false, copies)) {
    check(DOPPIO_CUBLAS(MatmulDescInit_internal)(
              &operation, sizeof operation,
              p.allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
          "describe a product");
    transpose(CUBLASLT_MATMUL_DESC_TRANSA, p.transpose_b);
    transpose(CUBLASLT_MATMUL_DESC_TRANSB, p.transpose_a);
  }

  void transpose(cublasLtMatmulDescAttributes_t which, bool transposed) {
    const cublasOperation_t value = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    check(DOPPIO_CUBLAS(MatmulDescSetAttribute)(&operation, which, &value, sizeof value),
          "describe a product");
  }
};

cublasLtMatmulPreferenceOpaque_t preference() {
  cublasLtMatmulPreferenceOpaque_t preference{};
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t which, auto value) {
    check(DOPPIO_CUBLAS(MatmulPreferenceSetAttribute)(&preference, which, &value, sizeof value),
          "set a preference");
  };
  check(DOPPIO_CUBLAS(MatmulPreferenceInit_internal)(&preference, sizeof preference),
        "set a preference");
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{32} << 20);
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(operand, uint32_t{16});
  }
  return preference;
}

}  // namespace

Candidates Cublas::candidates(const MatrixProblem& problem, int copies) {
  Candidates candidates;
  for (int rank = 0; rank < kShortlist; ++rank) {
    candidates.push_back(
        {text("cublas ", rank), [=, this] { return build(problem, copies, rank); }});
  }
  return candidates;
}

std::optional<Kernel> Cublas::build(const MatrixProblem& problem, int copies, int rank) {
  if (!handle_) {
    cublasLtHandle_t raw = nullptr;
    check(DOPPIO_CUBLAS(Create)(&raw), "start");
    handle_.reset(raw, DOPPIO_CUBLAS(Destroy));
  }
  const auto p = std::make_shared<Product>(problem, copies);
  cublasLtMatmulPreferenceOpaque_t wishes = preference();
  std::array<cublasLtMatmulHeuristicResult_t, kShortlist> results{};
  int found = 0;
  DOPPIO_CUBLAS(MatmulAlgoGetHeuristic)(handle_.get(), &p->operation, &p->b, &p->a, &p->c, &p->c,
                                        &wishes, kShortlist, results.data(), &found);
  if (rank >= found) return std::nullopt;

  const auto run = [handle = handle_, p, result = results[rank]](const Launch& launch) {
    const float one = 1, zero = 0;
    check(DOPPIO_CUBLAS(Matmul)(handle.get(), &p->operation, &one, launch.inputs[1], &p->b,
                                launch.inputs[0], &p->a, &zero, launch.outputs[0], &p->c,
                                launch.outputs[0], &p->c, &result.algo, launch.workspace,
                                result.workspaceSize, stream_of(launch)),
          "multiply matrices");
  };
  return Kernel{run, results[rank].workspaceSize};
}

}  // namespace doppio::cuda
