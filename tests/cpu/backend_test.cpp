#include "backends/cpu/backend.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "core/parallel.hpp"
#include "dice.hpp"

// Compares the CPU's own kernels for light ops with the portable ones, on seeded random tasks.
namespace doppio::cpu {
namespace {

class OwnKernel : public testing::Test {
 protected:
  void TearDown() override { set_thread_count(0); }

  /// Mostly short, but at times longer than any block.
  int extent() { return draw(0, 5) > 0 ? draw(1, 20) : draw(21, 150); }
  Shape any_shape() { return {draw(1, 3), draw(0, 9) > 0 ? extent() : 1100, draw(1, 9), extent()}; }

  Tensor image(const Shape& shape) {
    return {shape, Type::f32, Layout::channels_last,
            draw(0, 2) > 0 ? 0 : round_up(shape[1] + 1, 8)};
  }
  Tensor in_any_layout(const Shape& shape) { return draw(0, 1) ? Tensor{shape} : image(shape); }
  Shape broadcastable_to(Shape shape) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (draw(0, 2) == 0) shape = shape.with(axis, 1);
    }
    return shape;
  }
  Sweep any_sweep(int slack) {
    const int size = draw(1, 4), stride = draw(1, 3), pad = draw(0, size - 1);
    const int in = size + draw(0, slack);
    return {in, ceil_div(in + 2 * pad - size, stride) + 1, size, stride, pad};
  }

  /// The elements are small whole numbers, so sums are exact in any order and maxima have ties.
  void expect_as_portable(const char* name, const Task& task, float tolerance = 0) {
    SCOPED_TRACE(task.signature());
    set_thread_count(draw(1, 3));
    const Candidates candidates = backend_->candidates(task);
    ASSERT_EQ(candidates.front().name, name);
    Memories inputs = filled(task.inputs), actual = filled(task.outputs), expected = actual;
    run(candidates.front(), inputs, actual);
    run(candidates.back(), inputs, expected);
    const auto is_near = [=](float a, float b) { return a == b || std::abs(a - b) < tolerance; };
    for (size_t i = 0; i < actual.size(); ++i) {
      ASSERT_TRUE(std::ranges::equal(actual[i], expected[i], is_near)) << "in output " << i;
    }
  }

  void check_pooling(auto make_task) {
    for (int i = 0; i < 60 && !HasFailure(); ++i) {
      const Window window{draw(0, 3) > 0 ? Sweep{} : any_sweep(2), any_sweep(6), any_sweep(12)};
      const auto& [depth, rows, cols] = window;
      const Shape items{draw(1, 2), extent()}, out = items + Shape{depth.out, rows.out, cols.out};
      expect_as_portable("lines", make_task(window, items + Shape{depth.in, rows.in, cols.in}, out,
                                            Tensor{out, Type::u8, Layout::channels_last}));
    }
  }

  Dice draw;

 private:
  using Memories = std::vector<std::vector<float>>;

  Memories filled(const std::vector<std::optional<Tensor>>& tensors) {
    Memories all;
    for (const auto& tensor : tensors) {
      std::vector<float>& memory = all.emplace_back();
      if (!tensor) continue;
      memory.resize(tensor->shape[0] * tensor->strides()[0]);
      if (tensor->type == Type::u8) {
        std::generate_n(reinterpret_cast<uint8_t*>(memory.data()), memory.size(),
                        [&] { return draw(0, 8); });
      } else {
        std::ranges::generate(memory, [&] { return draw(-4, 4); });
      }
    }
    return all;
  }

  static void run(const Candidate& candidate, Memories& inputs, Memories& outputs) {
    const Kernel kernel = candidate.build().value();
    std::vector<float> workspace(kernel.workspace / sizeof(float), NAN);
    Step step{.routine = kernel.run, .workspace = workspace.data()};
    for (auto& memory : inputs) step.inputs.push_back(memory.data());
    for (auto& memory : outputs) step.outputs.push_back(memory.data());
    step(nullptr);
  }

  std::shared_ptr<Backend> backend_ = open();
};

TEST_F(OwnKernel, MapsOperandsInAnyLayoutAndBroadcast) {
  const std::pair<op::Map, int> maps[] = {{{Copy{}}, 1},
                                          {{Rectifier{0.5f, 3}}, 1},
                                          {{Prelu{}}, 2},
                                          {{Maximum{}, 1}, 3},
                                          {{MultiplyAdd{{0}}, 1}, 4}};
  for (int i = 0; i < 150 && !HasFailure(); ++i) {
    const auto& [map, operands] = maps[i % std::size(maps)];
    const Shape shape = any_shape();
    Task task{map, {}, {in_any_layout(shape)}};
    for (int k = 0; k < operands; ++k) {
      task.inputs.emplace_back(in_any_layout(draw(0, 1) ? shape : broadcastable_to(shape)));
    }
    expect_as_portable("blocks", task);
  }
}

TEST_F(OwnKernel, PermutesAnyAxes) {
  std::vector<int> order{0, 1, 2, 3};
  do {
    const Shape x = any_shape(), y{x[order[0]], x[order[1]], x[order[2]], x[order[3]]};
    expect_as_portable("blocks", {op::Permute{order}, {in_any_layout(x)}, {in_any_layout(y)}});
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(OwnKernel, JoinsAndSplitsAlongAnyAxis) {
  for (int i = 0; i < 24 && !HasFailure(); ++i) {
    const int axis = i % 4;
    const Shape first = any_shape(), second = first.with(axis, draw(1, 9));
    const Tensor a = in_any_layout(first), b = in_any_layout(second);
    const Tensor whole = in_any_layout(first.with(axis, first[axis] + second[axis]));
    expect_as_portable("blocks", {op::Concat{axis}, {a, b}, {whole}});
    expect_as_portable("blocks", {op::Split{axis, {first[axis], second[axis]}}, {whole}, {a, b}});
  }
}

TEST_F(OwnKernel, SumsThePixelsOfABatchOrOfEachImage) {
  for (int i = 0; i < 40 && !HasFailure(); ++i) {
    const int batch = draw(1, 3), channels = i % 10 > 0 ? 1 + extent() : draw(500, 1100);
    const Tensor x = image({batch, channels, draw(2, channels < 9 ? 300 : 12), draw(1, 40)});
    const Tensor y{{draw(0, 1) ? batch : 1, channels, 1, 1}};
    expect_as_portable("column sums", {op::Reduce{.scale = 0.5f}, {x}, {y, std::nullopt}});
  }
}

TEST_F(OwnKernel, SumsTheExponentialsOfEachPixel) {
  for (int i = 0; i < 40 && !HasFailure(); ++i) {
    const Tensor x = in_any_layout({draw(1, 3), 1 + extent(), draw(2, 9), draw(4, 40)});
    const Tensor y{x.shape.with(1, 1)};
    expect_as_portable("side by side", {op::Reduce{op::Reduce::Kind::exp_sum}, {x}, {y, y}}, 1e-4f);
  }
}

TEST_F(OwnKernel, NormalizesAnyNumberOfChannels) {
  for (int i = 0; i < 20 && !HasFailure(); ++i) {
    const Tensor x{any_shape(), Type::f32, Layout::channels_last};
    const op::Lrn lrn{5, 0.1f, 0.75f, 2};
    expect_as_portable("pixels", {lrn, {x}, {x}}, 1e-5f);
    expect_as_portable("pixels", {op::LrnGradient{lrn}, {x, x}, {x}}, 1e-5f);
  }
}

TEST_F(OwnKernel, PoolsTheFirstOfEqualMaxima) {
  check_pooling([&](Window window, const Shape& in, const Shape& out, const Tensor& taps) {
    return Task{op::Pool{window},
                {image(in), std::nullopt},
                {image(out), draw(0, 1) ? std::optional(taps) : std::nullopt, std::nullopt}};
  });
}

TEST_F(OwnKernel, AveragesWindowsThatOverhang) {
  check_pooling([&](Window window, const Shape& in, const Shape& out, const Tensor& /*taps*/) {
    return Task{op::Pool{window, op::Pool::Kind::average},
                {image(in), std::nullopt},
                {image(out), std::nullopt, std::nullopt}};
  });
}

TEST_F(OwnKernel, SendsPoolingsGradientToTheChosenTaps) {
  check_pooling([&](Window window, const Shape& in, const Shape& out, const Tensor& taps) {
    return Task{op::PoolGradient{window},
                {image(out), taps},
                {Tensor{in, Type::f32, Layout::channels_last}}};
  });
}

TEST(CpuBackend, ClearsMemoryThatItUsesAgain) {
  constexpr int kBytes = 1 << 20;
  const std::shared_ptr<Backend> backend = open();
  std::fill_n(backend->allocate(2 * kBytes).get(), 2 * kBytes, std::byte{1});
  const Memory memory = backend->allocate(kBytes);
  EXPECT_EQ(std::count(memory.get(), memory.get() + kBytes, std::byte{0}), kBytes);
}

}  // namespace
}  // namespace doppio::cpu
