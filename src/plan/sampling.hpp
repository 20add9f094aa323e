#pragma once

#include "graph/graph.hpp"

// A 1x1 convolution with a stride looks at only some of its input's pixels. Where nothing else
// looks at the others, as between the stages of many residual nets, they need not be computed.
namespace doppio {

/// Splits such convolutions into a sampling, which those of one input share, and a pointwise
/// convolution. It does so only where `sample_early` will gain from it.
void separate_sampling(Graph& graph, const Values& kept);

/// Lets the convolutions before a sampling compute only the pixels that it takes.
void sample_early(Graph& graph, const Values& kept);

}  // namespace doppio
