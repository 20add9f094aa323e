#pragma once

#include "graph/kernel.hpp"
#include "graph/matrix_problem.hpp"

namespace doppio::cpu {

/// One row times a transposed b takes as long as reading b does. This kernel keeps b by terms
/// instead, and reads only those that a does not multiply by zero.
Kernel sparse_vector_product(const MatrixProblem& problem);

}  // namespace doppio::cpu
