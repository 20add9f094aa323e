#pragma once

#include "backends/portable/augment.hpp"
#include "backends/portable/batch_norm.hpp"
#include "backends/portable/detection.hpp"
#include "backends/portable/fold_norm.hpp"
#include "backends/portable/gaussians.hpp"
#include "backends/portable/lrn.hpp"
#include "backends/portable/map.hpp"
#include "backends/portable/movement.hpp"
#include "backends/portable/pool.hpp"
#include "backends/portable/products.hpp"
#include "backends/portable/reduce.hpp"
#include "backends/portable/regions.hpp"
#include "backends/portable/resize.hpp"
#include "backends/portable/suppress.hpp"
#include "backends/portable/training.hpp"
#include "backends/portable/yolo_loss.hpp"

namespace doppio::portable {

template <class Executor>
void run(const Executor& /*executor*/, const op::Call& call, const Operands& io) {
  call.routine(io.launch);
}

/// The workspace that `task`'s kernel needs for itself.
template <class Executor>
size_t own_workspace(const Task& task) {
  if (std::holds_alternative<op::Convolution>(task.op)) {
    return unpooled_shape(task.conv_problem()).count() * sizeof(float);
  }
  if (std::holds_alternative<op::BatchNormGradient>(task.op)) return norm_workspace(task);
  if (std::holds_alternative<op::FoldNormGradient>(task.op)) return task.outputs[1]->bytes();
  if (const auto* scatter = std::get_if<op::Scatter>(&task.op); scatter && scatter->overwrites) {
    return task.outputs[0]->shape.count(0, scatter->axis + 1) * sizeof(int);
  }
  const auto* best = std::get_if<op::BestBoxes>(&task.op);
  if (const auto* limits = best ? &best->limits : std::get_if<op::Suppress>(&task.op)) {
    const Shape& scores = task.inputs[1]->shape;
    return scores.count(0, 2) * BoxLists<Executor>::job_bytes(*limits, scores) +
           (best ? task.inputs[1]->bytes() : 0);
  }
  return 0;
}

/// The portable kernel for any task. `Executor` is made from a stream and its scratch memory.
template <class Executor>
Kernel kernel_for(const Task& task) {
  const size_t own = round_up(own_workspace<Executor>(task), 256);
  const auto routine = [task, own](const Launch& launch) {
    const Executor executor{launch.stream, static_cast<std::byte*>(launch.workspace) + own};
    const Operands io{task, launch};
    std::visit(
        [&](const auto& op) {
          if constexpr (!Notional<std::decay_t<decltype(op)>>) run(executor, op, io);
        },
        task.op);
  };
  return {routine, own + (traits(task.op).reduces ? Executor::kScratchBytes : 0)};
}

}  // namespace doppio::portable
