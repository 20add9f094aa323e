#pragma once

#include "graph/graph.hpp"

namespace doppio {

/// Folds batch norms in training into the pointwise convolutions before them.
///
/// Such a convolution is linear, so the statistics of its result follow from the mean and the
/// covariance of its input, which usually has far fewer channels. The result before normalisation
/// then never exists: one convolution writes the normalised one, and the backward pass needs only
/// that convolution's own gradients. The price is a few small kernels, so it is done only where it
/// saves more than `margin` times their cost. It runs between `fuse` and differentiation.
void fold_norms(Graph& graph, const Values& kept, double margin = 1);

}  // namespace doppio
