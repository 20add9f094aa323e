// The passes that change what is computed, each against the graph that it was given.

#include <numeric>
#include <ranges>

#include "graph/build.hpp"
#include "graph/gradient.hpp"
#include "net/support.hpp"
#include "plan/backends.hpp"
#include "plan/fold_norms.hpp"
#include "plan/fuse.hpp"
#include "plan/fuse_gradients.hpp"
#include "plan/pad_channels.hpp"
#include "plan/plan.hpp"
#include "plan/sampling.hpp"

namespace doppio {
namespace {

using testing::Contains;
using testing::Not;

/// A training pass over random numbers, in which every operand's gradient is wanted.
class Sketch {
 public:
  Value operand(const Shape& shape, float least = -1, float most = 1) {
    const SharedBuffer buffer = make_buffer(dice_.uniform(shape.count(), least, most));
    return operands_.emplace_back(read(graph_, buffer, shape, op::Read::Changes::always));
  }

  Value convolution(Value x, int64_t outputs, int size, int stride = 1, int groups = 1) {
    const auto sweep = [&](int axis) {
      const int in = static_cast<int>(x.dim(axis));
      return Sweep{in, ceil_div(in, stride), size, stride, size / 2};
    };
    const int64_t inputs = x.dim(1) / groups;
    const float bound = std::sqrt(3.f / static_cast<float>(inputs * size * size));
    const Value filter = operand({outputs, inputs, size, size}, -bound, bound);
    return absorbing(convolve(x, filter, make_window({sweep(2), sweep(3)}), groups), kShift);
  }

  Value normalized(Value x) {
    const Values results = batch_norm(x, 1e-5f);
    shown_.insert(shown_.end(), {results[1], results[2]});
    return absorbing(absorbing(results[0], kFactor), kShift);
  }

  /// The output, the statistics and the gradients. `work` gets the names of the kernels' tasks.
  std::vector<Floats> run(Value y, bool rewrites, const Target& target,
                          std::vector<std::string>* work = nullptr) {
    const Value dy = constant(graph_, y.shape(), dice_.uniform(y.count()));
    shown_.push_back(y);
    Values kept = shown_;
    kept.append_range(operands_);
    kept.push_back(dy);
    fuse(graph_, kept, Purpose::training);
    if (rewrites) {
      pad_channels(graph_, kept, Purpose::training);
      separate_sampling(graph_, kept, true);
      fold_norms(graph_, kept, -1e9);
      sample_early(graph_, kept);
    }
    shown_.append_range(differentiate(graph_, {{y, dy}}, operands_));

    std::vector<SharedBuffer> buffers;
    for (size_t i = 0; i < shown_.size(); ++i) {
      const Value like = i + operands_.size() < shown_.size()
                             ? shown_[i]
                             : operands_[i + operands_.size() - shown_.size()];
      buffers.push_back(make_buffer(Floats(like.count())));
      if (shown_[i]) write(shown_[i], buffers.back());
    }
    graph_.prune();
    // Twice, as on a GPU, whose plan does it again.
    for (int i = 0; rewrites && i < 2; ++i) fuse_gradients(graph_);
    // Where a backend has no fast kernels for the rewritten ops, the portable ones stand in.
    const std::shared_ptr<Backend> backend = open_backend(target.device);
    Plan plan(graph_, backend, {target.precision, fuses_gradients(*backend, target.precision)});
    plan.run();

    std::vector<Floats> results;
    for (const SharedBuffer& buffer : buffers) {
      const auto* values = buffer->read<float>();
      results.emplace_back(values, values + buffer->bytes() / sizeof(float));
    }
    if (work) {
      for (const Profile::Entry& entry : plan.profile(1).entries) work->push_back(entry.work);
    }
    return results;
  }

 private:
  /// Gives the producer of `y` a vector as its operand `index`.
  Value absorbing(Value y, size_t index) {
    const Value vector = operand({y.dim(1)}, 0.25f, 1);
    y.producer().inputs[index] = vector;
    return y;
  }

  Graph graph_;
  Dice dice_;
  Values operands_, shown_;
};

class Rewriting : public OnTarget {
 protected:
  /// Returns the work of the rewritten plan.
  static std::vector<std::string> expect_same_results(const std::function<Value(Sketch&)>& draw) {
    Sketch plain, rewritten;
    std::vector<std::string> work;
    const auto expected = plain.run(draw(plain), false, each_device().front());
    const auto actual = rewritten.run(draw(rewritten), true, GetParam(), &work);

    // In 16 bits, roundings switch a share of the ReLUs, and with them whole terms of a gradient.
    const Precision precision = GetParam().precision;
    const double tolerance = precision == Precision::fp32   ? 1e-4
                             : precision == Precision::bf16 ? 0.15
                                                            : 0.05;
    for (auto [index, values] : std::views::enumerate(expected)) {
      // The gradient of a bias before a batch norm is nothing but rounding errors.
      EXPECT_LE(norm_of(difference(actual.at(index), values)),
                tolerance * std::max(norm_of(values), 10.0))
          << "result " << index;
    }
    return work;
  }

  static Value relu(Value x) { return map(Rectifier{0}, x); }
};

TEST_P(Rewriting, FoldsBatchNormsIntoPointwiseConvolutions) {
  const auto work = expect_same_results([](Sketch& net) {
    const Value x = net.operand({3, 16, 9, 11}, -1, 3);
    const Value wide = relu(net.normalized(net.convolution(x, 72, 1)));
    const Value narrow = relu(net.convolution(wide, 24, 1));
    const Value sum = relu(net.normalized(net.convolution(narrow, 72, 1)) + wide);
    return net.convolution(sum, 8, 3);
  });
  EXPECT_THAT(work, Not(Contains(testing::StartsWith("batch norm"))));
  EXPECT_THAT(work, Not(Contains("relu gradient")));
  EXPECT_THAT(work, Contains("data gradient+add+gate"));
  EXPECT_THAT(work, Contains("filter gradient+bias").Times(5));
}

TEST_P(Rewriting, LeavesBatchNormsAfterOtherConvolutions) {
  const auto work = expect_same_results([](Sketch& net) {
    const Value x = net.normalized(net.convolution(net.operand({2, 8, 7, 6}), 16, 3));
    return net.normalized(relu(net.convolution(x, 16, 1)));
  });
  EXPECT_THAT(work, Not(Contains("fold norm")));
}

TEST_P(Rewriting, ComputesOnlyThePixelsThatAStrideTakes) {
  const auto work = expect_same_results([](Sketch& net) {
    const Value x = relu(net.operand({4, 16, 21, 18}));
    const Value inner = relu(net.convolution(x, 8, 3));
    const Value y = relu(net.convolution(inner, 16, 1) + x);
    return net.convolution(y, 24, 1, 2) + net.convolution(y, 24, 1, 2);
  });
  // Only the shortcut is sampled.
  EXPECT_THAT(work, Contains("pool").Times(1));
}

TEST_P(Rewriting, SamplesAfterTakingTheStatisticsOfAllPixels) {
  expect_same_results([](Sketch& net) {
    const Value x = relu(net.operand({3, 16, 10, 9}));
    const Value y = relu(net.normalized(net.convolution(x, 16, 1)) + x);
    return net.normalized(net.convolution(y, 32, 1, 3));
  });
}

TEST_P(Rewriting, PadsChannelsFromOneConvolutionToTheNext) {
  const auto work = expect_same_results([](Sketch& net) {
    const Value x = relu(net.convolution(net.operand({3, 3, 12, 10}), 20, 3));
    const Value gated =
        map(Sigmoid{}, net.convolution(x, 20, 3, 1, 20)) * net.operand({3, 20, 1, 1});
    const Window halving = make_window({{12, 6, 2, 2}, {10, 5, 2, 2}});
    const Value y = pool(net.normalized(gated) + net.operand(x.shape()), {halving}).front();
    const Value grouped = net.convolution(y, 10, 1, 1, 2);
    return concat({net.convolution(y, 13, 3), map(Exp{}, net.convolution(grouped, 9, 1))}, 1);
  });
  EXPECT_THAT(work, Contains("fit"));
}

TEST_P(Rewriting, TakesBothDepthwiseGradientsFromOneKernel) {
  const auto work = expect_same_results([](Sketch& net) {
    const Value x = relu(net.convolution(net.operand({3, 8, 11, 9}), 16, 1));
    const Value y = net.convolution(net.convolution(x, 16, 3, 2, 16), 16, 3, 1, 16);
    // Two filters read y, and one gradient is added to the other.
    return net.convolution(y, 16, 3, 1, 16) + net.convolution(y, 16, 3, 1, 16);
  });
  EXPECT_THAT(work, Contains("data gradient+gate+filter"));
  EXPECT_THAT(work, Contains("data gradient+filter").Times(2));
}

TEST_P(Rewriting, LeavesADepthwiseDeconvolutionBeforeItsGradients) {
  expect_same_results([](Sketch& net) {
    const Window window = make_window({{9, 5, 3, 2, 1}, {8, 4, 3, 2, 1}});
    const Value y = data_gradient(net.operand({2, 8, 5, 4}), net.operand({8, 1, 3, 3}), window, 8);
    return map(Tanh{}, y);
  });
}

DOPPIO_TEST_ON(Rewriting, each_precision());

}  // namespace
}  // namespace doppio
