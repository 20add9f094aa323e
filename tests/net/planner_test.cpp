#include <map>

#include "net/random_net.hpp"
#include "net/support.hpp"

namespace doppio {
namespace {

using Results = std::map<std::string, Floats>;

double root_mean_square(const Floats& values) { return norm_of(values) / std::sqrt(values.size()); }
double distance(const Floats& a, const Floats& b) { return root_mean_square(difference(a, b)); }

/// Moves each input and weight by up to a fraction of itself, in one of several random patterns.
struct Nudge {
  float fraction = 0;
  size_t pattern = 0;
};

/// Gives a net the inputs, weights and output diffs that `seed` decides.
void prepare(Net& net, uint32_t seed, Nudge nudge) {
  Dice dice(seed);
  const auto fill = [&](const Blob& blob, float least, float most) {
    Floats values = dice.uniform(blob.count(), least, most);
    const Floats noise = dice.uniform(blob.count());
    for (size_t i = 0; i < values.size(); ++i)
      values[i] *= 1 + nudge.fraction * noise[(i + nudge.pattern) % noise.size()];
    set_data(blob, values);
  };
  fill(net.input("x"), -2, 2);
  for (const auto& [name, blob] : all_params(net)) {
    if (blob.shape().rank() > 1) {
      const float bound = std::sqrt(3 / static_cast<float>(blob.shape().count_from(1)));
      fill(blob, -bound, bound);
    } else {
      fill(blob, 0.25f, 1);  // Positive, since some of these are variances.
    }
  }
  for (const std::string& name : net.output_names()) {
    Blob& output = net.blob(name);
    std::ranges::copy(dice.uniform(output.count()), output.mutable_diff().begin());
  }
}

/// Runs one pass in each direction, and returns all that they compute.
Results run(Net& net, uint32_t seed, Nudge nudge = {}) {
  prepare(net, seed, nudge);
  net.clear_param_diffs();
  net.forward();
  net.backward();
  Results results{{"diff of x", diff_of(net.input("x"))}};
  for (const std::string& name : net.output_names()) results[name] = data_of(net.blob(name));
  for (const auto& [name, blob] : all_params(net)) {
    results["diff of " + name] = diff_of(blob);
    results[name] = data_of(blob);
  }
  return results;
}

/// What a net computes on the CPU with the passes off, and how far from it rounding can lead.
///
/// No fixed tolerance suits every net, since one rounding may switch a ReLU and with it a whole
/// gradient. So pairs of copies run on numbers that are nudged, in opposite directions, by several
/// times the rounding error. A result may stray about as far as theirs do.
class Reference {
 public:
  Reference(std::string prototxt, const std::function<Net()>& make, Precision precision)
      : prototxt_(std::move(prototxt)), exact_(make()), nudge_(nudge_for(precision)) {
    // In 16 bits a ReLU switches so often that one pair would miss it in some nets.
    const bool narrow = precision == Precision::fp16 || precision == Precision::bf16;
    std::generate_n(std::back_inserter(nudged_), narrow ? 4 : 2, make);
  }

  void expect_same(const Results& actual, uint32_t seed) {
    const Results exact = run(exact_, seed);
    std::vector<Results> strays;
    for (size_t i = 0; i < nudged_.size(); ++i) {
      strays.push_back(run(nudged_[i], seed, {i % 2 == 0 ? nudge_ : -nudge_, i / 2}));
    }
    // A gradient that cancels, as before a BatchNorm, keeps the rounding errors of its terms.
    double largest_diff = 0;
    for (const auto& [name, values] : exact) {
      if (name.starts_with("diff")) largest_diff = std::max(largest_diff, root_mean_square(values));
    }
    for (const auto& [name, values] : exact) {
      const double terms = std::max(largest_diff, cancelled_terms(name, values));
      const double size =
          std::max(root_mean_square(values), name.starts_with("diff") ? terms / 4 : 0);
      double spread = 0;
      for (const Results& stray : strays)
        spread = std::max(spread, distance(stray.at(name), values));
      ASSERT_LE(distance(actual.at(name), values), 1.5 * spread + nudge_ * size)
          << name << ", of size " << root_mean_square(values);
    }
  }

 private:
  /// For the gradient of a bias that is zero but for rounding, the norm of what it sums. Else 0.
  double cancelled_terms(const std::string& name, const Floats& values) {
    const std::string top = name.substr(name.rfind(' ') + 1, name.find('[') - name.rfind(' ') - 1);
    if (name != "diff of " + top + "[1]" || !prototxt_.contains("top: '" + top + "'")) return 0;
    const double terms = norm_of(diff_of(exact_.blob(top)));
    return norm_of(values) < 1e-5 * terms ? terms / std::sqrt(values.size()) : 0;
  }

  static float nudge_for(Precision precision) {
    if (precision == Precision::fp32) return 2e-5f;  // Winograd's transforms lose two digits.
    return precision == Precision::bf16 ? 0x1p-6f : 0x1p-8f;
  }

  std::string prototxt_;
  Net exact_;
  std::vector<Net> nudged_;
  float nudge_;
};

class RandomNets : public OnTarget {
 protected:
  /// DOPPIO_RANDOM_NETS asks for a longer search.
  static uint32_t count() {
    const char* wanted = std::getenv("DOPPIO_RANDOM_NETS");
    return wanted ? std::stoi(wanted) : device().is_gpu() ? 8 : 24;
  }

  static void compare(uint32_t seed, const NetOptions& how) {
    SCOPED_TRACE(text("net ", seed));
    compare(random_net(seed), how);
  }

  static void compare(const std::string& prototxt, const NetOptions& how) {
    SCOPED_TRACE(prototxt);
    const NetOptions plain{.phase = how.phase, .seed = how.seed, .optimize = false};
    Reference reference(prototxt, [&] { return make_net(prototxt, plain); }, how.precision);
    Net net = make_net(prototxt, how);
    // A plan is recorded in its second run, and replayed from then on.
    for (uint32_t pass = 0; pass < 3; ++pass) {
      SCOPED_TRACE(text("pass ", pass));
      reference.expect_same(run(net, pass), pass);
    }
  }
};

TEST_P(RandomNets, OptimisedEqualsPlainInTheTestPhase) {
  for (uint32_t i = 0; i < count(); ++i) compare(2 * i, options(Phase::test));
}

TEST_P(RandomNets, OptimisedEqualsPlainInTheTrainPhase) {
  for (uint32_t i = 0; i < count(); ++i) compare(2 * i + 1, options(Phase::train));
}

TEST_P(RandomNets, PlainIsTheSameEverywhere) {
  NetOptions how = options(Phase::train);
  how.optimize = false;
  for (uint32_t seed = 0; seed < count() / 2; ++seed) compare(seed, how);
}

TEST_P(RandomNets, WideConvolutionsEqualPlainOnes) {
  const auto convolution = [](const char* bottom, const char* top, int outputs, int size, int pad) {
    return layer("Convolution", bottom, top,
                 text("convolution_param { num_output: ", outputs, " kernel_size: ", size,
                      " pad: ", pad, " }"));
  };
  // "b" and "c" are written into their concatenation.
  compare("force_backward: true " + input("x", {3, 17, 13, 11}) + convolution("x", "a", 24, 3, 1) +
              convolution("a", "b", 16, 1, 0) + convolution("a", "c", 32, 3, 1) +
              layer("Concat", "a b c", "all") + convolution("all", "d", 19, 3, 3) +
              convolution("d", "e", 21, 1, 0) + convolution("e", "y", 18, 3, 0),
          options(Phase::train));
}

TEST_P(RandomNets, ManySmallLayersEqualPlainOnes) {
  // More statistics than one launch holds, and several filters for each way of packing them.
  std::string prototxt = "force_backward: true " + input("x", {2, 16, 6, 10}), tops;
  for (int i = 0; i < 24; ++i) {
    const std::string conv = text("conv", i), norm = text("norm", i);
    const int groups = i % 3 == 0 ? 1 : i % 3 == 1 ? 2 : 16;
    prototxt += layer("Convolution", "x", conv,
                      text("convolution_param { kernel_size: 3 bias_term: false group: ", groups,
                           " num_output: ", groups == 16 ? 16 : 16 * (1 + i % 4), " }")) +
                layer("BatchNorm", conv, norm);
    tops += norm + " ";
  }
  compare(prototxt + layer("Concat", tops, "y"), options(Phase::train));
}

TEST_P(RandomNets, TunedEqualsPlain) {
  NetOptions how = options(Phase::train);
  how.tune = true;
  for (uint32_t seed = 0; seed < count() / 8; ++seed) compare(seed, how);
}

DOPPIO_TEST_ON(RandomNets, each_precision());

class LargeBatch : public OnTarget {};

TEST_P(LargeBatch, GivesEachItemWhatItWouldGetAlone) {
  constexpr int kBatch = 16;
  const auto convolution = [](const char* bottom, const char* top, const std::string& settings) {
    return layer("Convolution", bottom, top,
                 "convolution_param { weight_filler { type: 'xavier' } " + settings + " }");
  };
  // "a" is needed beyond the layers that a CPU runs slice by slice.
  Net net = make_net(
      input("x", {kBatch, 2, 130, 130}) + convolution("x", "a", "num_output: 16 kernel_size: 1") +
      convolution("a", "b", "num_output: 16 kernel_size: 3 pad: 1 group: 2") +
      layer("Eltwise", "a b", "sum") + layer("PReLU", "a", "c") + layer("Concat", "sum c", "both") +
      layer("Pooling", "both", "small", "pooling_param { kernel_size: 9 stride: 11 }") +
      layer("Reduction", "a", "total", "reduction_param { axis: 2 operation: MEAN }"));
  const Floats batch = Dice().uniform(net.input("x").count());
  set_data(net.input("x"), batch);
  net.forward();
  const Results together{{"small", data_of(net.blob("small"))},
                         {"total", data_of(net.blob("total"))}};

  const auto part = [](const Floats& all, int item) {
    const auto count = std::ssize(all) / kBatch;
    return Floats(all.begin() + item * count, all.begin() + (item + 1) * count);
  };
  net.input("x").reshape({1, 2, 130, 130});
  for (const int item : {0, 5, kBatch - 1}) {
    set_data(net.input("x"), part(batch, item));
    net.forward();
    for (const auto& [name, values] : together) {
      EXPECT_THAT(part(values, item), IsNear(data_of(net.blob(name)), 1e-4f)) << name;
    }
  }
}

TEST_P(LargeBatch, ReadsAndWritesImagesOfOneChannelWhereTheyLie) {
  const Shape shape{16, 1, 160, 160};
  const auto convolution = [](const char* bottom, const char* top, int outputs, float weight) {
    return layer("Convolution", bottom, top,
                 text("convolution_param { kernel_size: 1 num_output: ", outputs,
                      " weight_filler { value: ", weight, " } }"));
  };
  Net net = make_net(input("x", shape) + convolution("x", "wide", 16, 1) +
                     convolution("wide", "y", 1, 1.f / 16));
  const Floats batch = Dice().uniform(shape.count());
  set_data(net.input("x"), batch);
  net.forward();
  EXPECT_LT(distance(data_of(net.blob("y")), batch), 1e-6);
}

DOPPIO_TEST_ON(LargeBatch, each_device());

class PooledNorm : public OnTarget {};

TEST_P(PooledNorm, FindsTheMaximaWhateverTheSignOfItsScale) {
  const std::string prototxt =
      "force_backward: true " + input("x", {3, 3, 6, 10}) + layer("BatchNorm", "x", "norm") +
      layer("Scale", "norm", "scale",
            "scale_param { bias_term: true } " + inline_blob({3}, {-1.5f, 0, 2}) +
                inline_blob({3}, {-1, 0.5f, -1})) +
      layer("ReLU", "scale", "relu", "relu_param { negative_slope: 0.1 }") +
      layer("Pooling", "relu", "y", "pooling_param { kernel_size: 2 stride: 2 }");
  const auto results = [&](bool optimize) {
    NetOptions how = options(Phase::train);
    how.optimize = optimize;
    Net net = make_net(prototxt, how);
    Dice dice;
    set_data(net.input("x"), dice.uniform(net.input("x").count()));
    std::ranges::copy(dice.uniform(net.blob("y").count()), net.blob("y").mutable_diff().begin());
    net.forward();
    net.backward();
    Floats all = data_of(net.blob("y"));
    all.append_range(diff_of(net.input("x")));
    for (const auto& [name, blob] : all_params(net)) all.append_range(diff_of(blob));
    return all;
  };
  EXPECT_THAT(results(true), IsNear(results(false), 1e-4f));
}

DOPPIO_TEST_ON(PooledNorm, each_device());

}  // namespace
}  // namespace doppio
