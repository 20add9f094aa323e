#include "backends/cpu/conv/simd/vector.hpp"

namespace doppio::cpu::DOPPIO_ISA {

static_assert(kPanelVectors * kLanes <= kMaxPanel);

extern constinit const Routines kRoutines{
    .name = DOPPIO_ISA_NAME,
    .lanes = kLanes,
    .panel = kPanelVectors * kLanes,
    .multiply = multiply,
    .gather = gather,
    .dot_products = dot_products,
    .sum_terms = sum_terms,
    .depthwise = depthwise,
    .depthwise_gradient = depthwise_gradient,
    .average_pool = average_pool,
    .max_pool = max_pool,
    .max_pool_gradient = max_pool_gradient,
    .winograds = kWinograds,
#ifdef __AVX2__
    .multiply_sparse = multiply_sparse,
#endif
};

}  // namespace doppio::cpu::DOPPIO_ISA
