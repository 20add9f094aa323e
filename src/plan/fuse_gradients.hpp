#pragma once

#include "doppio/device.hpp"
#include "graph/backend.hpp"
#include "graph/graph.hpp"

namespace doppio {

inline bool fuses_gradients(const Backend& backend, Precision precision) {
  return (precision == Precision::fp16 || precision == Precision::bf16) &&
         backend.fuses_gradients();
}

/// Whether the gradients of a convolution from `x` to `y` are matrix products of whole vectors.
bool has_plain_gradients(const Window& window, int groups, Value x, Value y);

/// Lets the convolutions of a backward pass absorb the cheap ops beside them. One that gives a
/// gradient takes the addition of another and the rectifier's gradient that follow it. A filter
/// gradient takes the bias's, and a depthwise data gradient the filter's. The graph must be
/// complete, with its Writes.
void fuse_gradients(Graph& graph);

}  // namespace doppio
