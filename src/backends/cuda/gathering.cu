#include "backends/cuda/gathering.cuh"
#include "backends/cuda/portable.hpp"
#include "backends/portable/map.hpp"
#include "backends/portable/training.hpp"

namespace doppio::cuda {
namespace {

template <class Op>
void add_work(const Task& task, const Launch& launch, Gathering& gathering) {
  portable::run(GatheringExecutor{gathering}, std::get<Op>(task.op), {task, launch});
}

template <class Op>
Kernel with_kin(const Task& task, Kernel kernel) {
  kernel.kin = task.name();
  kernel.run = [task, alone = std::move(kernel.run)](const Launch& launch) {
    launch.gathering ? add_work<Op>(task, launch, *launch.gathering) : alone(launch);
  };
  return kernel;
}

template <class Op>
Kernel gathering_its_parts(const Task& task) {
  return {[task](const Launch& launch) {
    Gathering parts;
    add_work<Op>(task, launch, parts);
    parts.launch(launch.stream);
  }};
}

}  // namespace

Kernel with_gathering(const Task& task, Kernel kernel) {
  if (std::holds_alternative<op::Map>(task.op)) return with_kin<op::Map>(task, kernel);
  if (std::holds_alternative<op::Update>(task.op)) return with_kin<op::Update>(task, kernel);
  constexpr size_t kManyParts = 8;
  if (std::max(task.inputs.size(), task.outputs.size()) < kManyParts) return kernel;
  if (std::holds_alternative<op::Concat>(task.op)) return gathering_its_parts<op::Concat>(task);
  if (std::holds_alternative<op::Split>(task.op)) return gathering_its_parts<op::Split>(task);
  return kernel;
}

}  // namespace doppio::cuda
