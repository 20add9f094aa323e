// Each kernel that a backend offers for a light op, against the portable one.

#include <ranges>

#include "net/support.hpp"
#include "plan/backends.hpp"
#include "plan/options.hpp"

namespace doppio {
namespace {

using Tensors = std::vector<std::optional<Tensor>>;

class EachCandidate : public OnTarget {
 protected:
  void SetUp() override {
    OnTarget::SetUp();
    if (!IsSkipped()) backend_ = open_backend(device());
  }

  static Tensor image(const Shape& shape) {
    return {shape, narrow_type(GetParam().precision), Layout::channels_last};
  }

  /// Returns the names of the candidates. Images get a mean other than 0, so that their sums do not
  /// cancel, and vectors positive values, since some are variances.
  std::vector<std::string> expect_as_portable(const Task& task) {
    SCOPED_TRACE(task.signature());
    std::vector<Memory> inputs;
    for (const std::optional<Tensor>& x : task.inputs) {
      inputs.push_back(
          x ? upload(*x, dice_.uniform(x->shape.count(), x->shape.rank() > 1 ? -1 : 0.25f, 2))
            : nullptr);
    }
    const Candidates candidates = backend_->candidates(task);
    const std::vector<Floats> expected = results(candidates.back(), inputs, task.outputs);
    for (const Candidate& candidate : candidates | std::views::take(candidates.size() - 1)) {
      const std::vector<Floats> actual = results(candidate, inputs, task.outputs);
      for (size_t i = 0; i < actual.size(); ++i) {
        // Sums in another order tip a few roundings to 16 bits the other way.
        const double tolerance =
            task.outputs[i] && task.outputs[i]->type != Type::f32 ? 5e-4 : 1e-5;
        EXPECT_LE(norm_of(difference(actual[i], expected[i])), tolerance * norm_of(expected[i]))
            << candidate.name << ", output " << i;
      }
    }
    return candidates | std::views::transform(&Candidate::name) | std::ranges::to<std::vector>();
  }

 private:
  void run(const Candidate& candidate, const std::vector<Memory>& inputs,
           const std::vector<Memory>& outputs) {
    const Kernel kernel = candidate.build().value();
    const Memory workspace = backend_->allocate(kernel.workspace);
    Step step{.routine = kernel.run, .workspace = workspace.get()};
    for (const Memory& x : inputs) step.inputs.push_back(x.get());
    for (const Memory& y : outputs) step.outputs.push_back(y.get());
    backend_->run({&step, 1});
    backend_->wait();
  }

  Memory converted(const Memory& source, const Tensor& from, const Tensor& to) {
    Memory target = backend_->allocate(to.bytes());
    run(backend_->candidates({op::Map{Copy{}}, {from}, {to}}).back(), {source}, {target});
    return target;
  }

  Memory upload(const Tensor& x, const Floats& values) {
    const Memory plain = backend_->allocate(values.size() * sizeof(float));
    backend_->copy(plain.get(), values.data(), values.size() * sizeof(float));
    return converted(plain, {x.shape}, x);
  }

  Floats download(const Tensor& y, const Memory& memory) {
    Floats values(y.shape.count());
    const Memory plain = converted(memory, y, {y.shape});
    backend_->copy(values.data(), plain.get(), values.size() * sizeof(float));
    backend_->wait();
    return values;
  }

  std::vector<Floats> results(const Candidate& candidate, const std::vector<Memory>& inputs,
                              const Tensors& tensors) {
    std::vector<Memory> outputs;
    for (const auto& y : tensors) outputs.push_back(y ? backend_->allocate(y->bytes()) : nullptr);
    run(candidate, inputs, outputs);
    std::vector<Floats> all;
    for (const auto& [y, memory] : std::views::zip(tensors, outputs)) {
      all.push_back(y ? download(*y, memory) : Floats{});
    }
    return all;
  }

  std::shared_ptr<Backend> backend_;
  Dice dice_;
};

class LrnKernels : public EachCandidate {};

TEST_P(LrnKernels, EqualThePortableOne) {
  constexpr op::Lrn kUsual{.size = 5, .alpha = 0.3f, .beta = 0.75f, .k = 1};
  for (const int channels : {16, 48, 96}) {
    const Tensor x = image({2, channels, 5, 7});
    EXPECT_THAT(expect_as_portable({kUsual, {x}, {x}}), testing::SizeIs(2));
    EXPECT_THAT(expect_as_portable({op::LrnGradient{kUsual}, {x, x}, {x}}), testing::SizeIs(2));
  }
}

DOPPIO_TEST_ON(LrnKernels, each_precision());

class NormKernels : public EachCandidate {};

TEST_P(NormKernels, EqualThePortableOne) {
  const op::BatchNorm plain{1e-5f, Rectifier{0.1f}}, pooling{1e-5f, Rectifier{0}, true};
  const std::optional<Tensor> none;
  std::vector<std::string> names;
  for (const Shape& shape : {Shape{1, 8, 2, 2}, Shape{3, 40, 6, 10}, Shape{2, 1048, 8, 6},
                             Shape{5, 136, 26, 14}, Shape{4, 24, 46, 58}}) {
    const Tensor x = image(shape), v{{shape[1]}};
    const Tensor half = image({shape[0], shape[1], shape[2] / 2, shape[3] / 2});
    for (const Task& task : {
             Task{plain, {x, v, v, x}, {x, v, v, v}},
             Task{pooling, {x, v, none, none}, {half, v, v, v, half}},
             Task{op::BatchNormGradient{plain}, {x, x, none, v, v, v, v, none}, {x, v, v, none}},
             Task{op::BatchNormGradient{plain}, {x, x, x, v, v, v, v, x}, {x, v, v, x}},
             Task{op::BatchNormGradient{pooling},
                  {half, x, half, v, v, v, v, none},
                  {x, v, v, none}},
         }) {
      names.append_range(expect_as_portable(task));
    }
  }
  if (std::ranges::all_of(names, [](const auto& name) { return name == "portable"; })) {
    GTEST_SKIP() << "there are others only in 16 bits on Hopper";
  }
}

DOPPIO_TEST_ON(NormKernels, each_precision());

}  // namespace
}  // namespace doppio
