#pragma once

#include "backends/portable/elements.hpp"
#include "backends/portable/walk.hpp"
#include "graph/kernel.hpp"
#include "graph/task.hpp"

// The portable kernels are written once, as `run(executor, op, operands)`, and each backend
// compiles them with an executor of its own. That provides
//
//   kLanes                   how many neighbouring elements a step should handle
//   kTeamsAreSlow            whether one team has only a small share of the device
//   for_each(n, body)        calls body(i) for each i < n, in any order
//   reduce<Sum>(rows, columns, columns_adjacent, term, finish)
//                            calls finish(column, sum) with the merged term(row, column)s of each
//                            column, in an order that does not change from run to run
//   for_each_team(n, body)   calls body(team, i) in each member of a team that shares a Team's work
//
// One call's results are complete before the next call begins.
#ifdef __CUDACC__
#define DOPPIO_BODY __device__
#else
#define DOPPIO_BODY
#endif

namespace doppio::portable {

/// A task's tensors, with their addresses in one launch.
struct Operands {
  const Task& task;
  const Launch& launch;

  const Tensor& input(size_t index = 0) const { return task.inputs[index].value(); }
  const Tensor& output(size_t index = 0) const { return task.outputs[index].value(); }
  Elements in(size_t index = 0) const { return elements(task.inputs, launch.inputs, index); }
  Elements out(size_t index = 0) const { return elements(task.outputs, launch.outputs, index); }

 private:
  static Elements elements(const std::vector<std::optional<Tensor>>& tensors,
                           std::span<void* const> addresses, size_t index) {
    if (index >= tensors.size() || !tensors[index]) return {};
    return {addresses[index], tensors[index]->type};
  }
};

/// A `reduce` over adjacent columns, and then body(row * columns + column) for `later_rows` rows.
/// The body needs no other column's sum, so an executor with `kOwnsColumns` does both at once.
template <class Sum, class Executor, class Term, class Finish, class Body>
void reduce_then(const Executor& executor, int64_t rows, int64_t columns, const Term& term,
                 const Finish& finish, int64_t later_rows, const Body& body) {
  if constexpr (requires { Executor::kOwnsColumns; }) {
    executor.template reduce_then<Sum>(rows, columns, term, finish, later_rows, body);
  } else {
    executor.template reduce<Sum>(rows, columns, true, term, finish);
    executor.for_each(later_rows * columns, body);
  }
}

/// Calls `action` with the std::type_identity of the Packs that suit all of a channels-last task's
/// images, and returns whether there are such. In fp32 a GPU is as fast without them.
template <int N, class Action>
bool with_packs(const Task& task, const Action& action) {
  const Type type = task.inputs[0]->type;
  for (const auto* tensors : {&task.inputs, &task.outputs}) {
    for (const auto& tensor : *tensors) {
      if (!tensor || tensor->shape.rank() < 2) continue;
      if (tensor->shape[1] % N != 0 || (tensor->type != type && tensor->type != Type::u8))
        return false;
    }
  }
#ifdef __CUDACC__
  if (type == Type::f16) action(std::type_identity<Packs<__half>>{});
  if (type == Type::bf16) action(std::type_identity<Packs<__nv_bfloat16>>{});
  return size_of(type) == 2;
#else
  action(std::type_identity<Packs<float>>{});
  return true;
#endif
}

}  // namespace doppio::portable
