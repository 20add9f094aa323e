#pragma once

#include "graph/graph.hpp"

namespace doppio {

// Convolution and BatchNorm number these operands alike.
inline constexpr size_t kFactor = 1;  ///< The filter or gamma.
inline constexpr size_t kShift = 2;
inline constexpr size_t kResidual = 3;

enum class Purpose : uint8_t { inference, training };

/// Lets convolutions, batch norms and multiply-adds absorb the cheap ops that follow them. It runs
/// before differentiation, so the backward pass is fused as well. Values in `kept` survive.
void fuse(Graph& graph, const Values& kept, Purpose purpose);

}  // namespace doppio
