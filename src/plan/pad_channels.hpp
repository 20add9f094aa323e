#pragma once

#include "plan/fuse.hpp"

namespace doppio {

/// Rounds the output channels of convolutions up to whole vectors, which tensor cores need.
///
/// The new channels get weights of 0. They travel on through the ops that treat each channel by
/// itself, until the next convolution gives them weights of 0 too, or another op has them cut off.
/// In inference it is done only where a convolution follows. It runs between `fuse` and
/// differentiation.
void pad_channels(Graph& graph, const Values& kept, Purpose purpose);

}  // namespace doppio
