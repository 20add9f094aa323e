#include "doppio/solver.hpp"

#include "net/support.hpp"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class SolverTest : public OnTarget {
 protected:
  static Solver make_solver(const std::string& net, const std::string& settings) {
    io::write_file("net.prototxt", net);
    io::write_file("solver.prototxt", "net: 'net.prototxt' random_seed: 1 " + settings);
    return Solver("solver.prototxt", {.device = device(), .precision = GetParam().precision});
  }

  static Floats weights_of(Solver& solver) {
    Floats all;
    for (const auto& [name, blob] : all_params(solver.net())) {
      all.insert(all.end(), blob.data().begin(), blob.data().end());
    }
    return all;
  }

  /// Classifies images of 1x4x4 from memory into two classes.
  static std::string classifier(int batch, const std::string& middle = "") {
    return layer("MemoryData", "", "x label",
                 text("memory_data_param { batch_size: ", batch,
                      " channels: 1 height: 4 width: 4 }")) +
           layer("Convolution", "x", "conv",
                 "convolution_param { num_output: 8 kernel_size: 3 "
                 "weight_filler { type: 'msra' } }") +
           middle + layer("PReLU", "conv", "active") +
           layer("InnerProduct", "active", "scores",
                 "inner_product_param { num_output: 2 weight_filler { type: 'xavier' } }") +
           layer("SoftmaxWithLoss", "scores label", "loss");
  }

  /// Noise, in which the label says whether the top half or the bottom half is brighter.
  static void feed(Solver& solver, int items) {
    Floats images = Dice().uniform(int64_t{16} * items), labels(items);
    for (int item = 0; item < items; ++item) {
      labels[item] = static_cast<float>(item % 2);
      for (int i = 0; i < 8; ++i) images[item * 16 + item % 2 * 8 + i] += 1;
    }
    solver.net().set_input_arrays(images, labels);
  }
};

class Solvers : public SolverTest {
 protected:
  /// One weight that starts at 1, under the loss w, whose gradient is always 1.
  static std::string slope(const std::string& rest = "") {
    return layer(
        "Parameter", "", "w",
        "parameter_param { shape { dim: 1 } } loss_weight: 1 " + rest + inline_blob({1}, {1}));
  }

  /// How far each iteration moves that weight down.
  static Floats steps(const std::string& settings, int count, const std::string& net = slope()) {
    Solver solver = make_solver(net, settings);
    Floats moves(count);
    for (float& move : moves) {
      move = weights_of(solver)[0];
      solver.step(1);
      move -= weights_of(solver)[0];
    }
    return moves;
  }
};

TEST_P(Solvers, FollowTheirLearningRatePolicies) {
  const auto rates = [](const std::string& policy) {
    return steps("base_lr: 1 max_iter: 4 lr_policy: " + policy, 4);
  };
  EXPECT_THAT(rates("'step' gamma: 0.5 stepsize: 2"), IsNear({1, 1, 0.5f, 0.5f}));
  EXPECT_THAT(rates("'multistep' gamma: 0.5 stepvalue: [1, 3]"), IsNear({1, 0.5f, 0.5f, 0.25f}));
  EXPECT_THAT(rates("'exp' gamma: 0.5"), IsNear({1, 0.5f, 0.25f, 0.125f}));
  EXPECT_THAT(rates("'inv' gamma: 1 power: 1"), IsNear({1, 0.5f, 1 / 3.f, 0.25f}));
  EXPECT_THAT(rates("'poly' power: 2"), IsNear({1, 0.5625f, 0.25f, 0.0625f}));
  EXPECT_THAT(rates("'sigmoid' gamma: -1.0986123 stepsize: 1"), IsNear({0.75f, 0.5f, 0.25f, 0.1f}));
  EXPECT_THAT(rates("'cosine'"), IsNear({1, 0.853553f, 0.5f, 0.146447f}));
  EXPECT_THAT(rates("'fixed' warmup_iter: 3"), IsNear({1 / 3.f, 2 / 3.f, 1, 1}));
  EXPECT_THAT(rates("'cosine' warmup_iter: 2 min_lr: 0.2"), IsNear({0.5f, 1, 1, 0.6f}));
}

TEST_P(Solvers, TakeTheStepsOfTheirFormulas) {
  const auto of = [](const std::string& type) {
    return steps("base_lr: 0.1 lr_policy: 'fixed' type: " + type, 3);
  };
  EXPECT_THAT(of("'SGD' momentum: 0.5"), IsNear({0.1f, 0.15f, 0.175f}));
  EXPECT_THAT(of("'SGD' weight_decay: 1"), IsNear({0.2f, 0.18f, 0.162f}));
  EXPECT_THAT(of("'SGD' weight_decay: 1 regularization_type: 'L1'"), IsNear({0.2f, 0.2f, 0.2f}));
  EXPECT_THAT(of("'SGD' clip_gradients: 0.5"), IsNear({0.05f, 0.05f, 0.05f}));
  EXPECT_THAT(of("'Nesterov' momentum: 0.5"), IsNear({0.15f, 0.175f, 0.1875f}));
  EXPECT_THAT(of("'AdaGrad'"), IsNear({0.1f, 0.070711f, 0.057735f}));
  EXPECT_THAT(of("'RMSProp' rms_decay: 0.75"), IsNear({0.2f, 0.151186f, 0.131519f}));
  EXPECT_THAT(of("'AdaDelta' delta: 3"), IsNear({0.086603f, 0.096825f, 0.099216f}));
  // Adam normalises the decay away with the gradient. AdamW adds it to the step: 0.1 + 0.05 w.
  EXPECT_THAT(of("'Adam' momentum: 0.9 weight_decay: 0.5 regularization_type: 'L1'"),
              IsNear({0.1f, 0.1f, 0.1f}));
  EXPECT_THAT(of("'AdamW' momentum: 0.9 weight_decay: 0.5"), IsNear({0.15f, 0.1425f, 0.135375f}));
}

TEST_P(Solvers, ApplyEachParametersMultipliers) {
  const std::string settings = "base_lr: 0.1 lr_policy: 'fixed' weight_decay: 1";
  EXPECT_THAT(steps(settings, 1, slope("param { lr_mult: 2 decay_mult: 0.5 }")), IsNear({0.3f}));
  EXPECT_THAT(steps(settings, 1, slope("param { lr_mult: 0 }")), ElementsAre(0));
}

TEST_P(Solvers, UpdateManyParametersEachByItsOwnRate) {
  std::string net;
  Floats expected;
  for (int i = 1; i <= 90; ++i) {
    const int count = i % 7 == 0 ? 700 * i : i;
    net += layer("Parameter", "", text("w", i),
                 text("parameter_param { ", spelled({count}),
                      " } loss_weight: 1 param { lr_mult: ", i, " }"));
    expected.insert(expected.end(), count, -0.003f * static_cast<float>(i));
  }
  Solver solver = make_solver(net, "base_lr: 0.001 lr_policy: 'fixed'");
  solver.step(3);
  EXPECT_THAT(weights_of(solver), IsNear(expected));
}

TEST_P(Solvers, ClipByTheNormOfSmallAndLargeGradientsTogether) {
  // Gradients of 1 for 600 x 600 weights have a norm of 600.
  std::string net;
  for (int i = 0; i < 10; ++i) {
    net += layer(
        "Parameter", "", text("w", i),
        text("parameter_param { ", spelled({i == 4 ? 270'000 : 10'000}), " } loss_weight: 1"));
  }
  Solver solver = make_solver(net, "base_lr: 1 lr_policy: 'fixed' clip_gradients: 150");
  solver.step(1);
  EXPECT_THAT(weights_of(solver), IsNear(Floats(360'000, -0.25f)));
}

TEST_P(Solvers, AccumulateSmallBatchesIntoOneLargeOne) {
  const std::string settings = "base_lr: 0.1 lr_policy: 'fixed' momentum: 0.9 weight_decay: 0.01 ";
  Solver whole = make_solver(classifier(12), settings);
  Solver thirds = make_solver(classifier(4), settings + "iter_size: 3");
  for (Solver* solver : {&whole, &thirds}) {
    feed(*solver, 24);
    solver->step(5);
  }
  EXPECT_THAT(weights_of(thirds), IsNear(weights_of(whole)));
}

TEST_P(Solvers, ResumeAsIfNeverInterrupted) {
  const std::string net = classifier(4, layer("BatchNorm", "conv", "conv", "name: 'norm'") +
                                            layer("Dropout", "conv", "conv", "name: 'drop'"));
  for (const auto& [choices, state] :
       {std::pair("type: 'SGD' iter_size: 2", "solver_iter_3.solverstate"),
        {"type: 'AdamW' snapshot_format: HDF5", "solver_iter_3.solverstate.h5"}}) {
    const std::string settings =
        text(choices, " base_lr: 0.05 momentum: 0.9 weight_decay: 0.01 lr_policy: 'multistep'",
             " gamma: 0.5 stepvalue: [2, 4] max_iter: 7 snapshot: 3");
    Solver straight = make_solver(net, settings), resumed = make_solver(net, settings);
    feed(straight, 12);
    straight.solve();
    resumed.restore(state);
    EXPECT_EQ(resumed.iteration(), 3);
    feed(resumed, 12);
    resumed.solve();
    EXPECT_THAT(weights_of(resumed), IsNear(weights_of(straight), 1e-6f));
  }
}

TEST_P(Solvers, SnapshotAndStopOnRequest) {
  Solver solver = make_solver(slope(),
                              "base_lr: 1 lr_policy: 'fixed' max_iter: 99 display: 2 "
                              "snapshot_prefix: 'out/run'");
  EXPECT_ERROR(solver.solve(), "snapshots cannot be written to the folder out");
  std::filesystem::create_directory("out");
  solver.on_iteration([&] {
    if (solver.iteration() == 2) return Solver::Request::snapshot;
    return solver.iteration() == 5 ? Solver::Request::stop : Solver::Request::none;
  });
  solver.solve();
  EXPECT_THAT(files_in("out"),
              testing::IsSupersetOf({"run_iter_2.caffemodel", "run_iter_2.solverstate",
                                     "run_iter_5.caffemodel", "run_iter_5.solverstate"}));
  EXPECT_THAT(weights_of(solver), ElementsAre(-4));
}

TEST_P(Solvers, ShareTheirWeightsWithTheTestNet) {
  Solver solver = make_solver(slope() + layer("Power", "w", "y", "power_param { scale: 2 }"),
                              "base_lr: 1 lr_policy: 'fixed' test_iter: 1 test_interval: 1");
  for (const float expected : {0.f, -2.f, -4.f, -6.f}) {
    solver.step(1);
    solver.test_nets()[0].forward();
    EXPECT_THAT(data_of(solver.test_nets()[0].blob("y")), ElementsAre(expected));
  }
}

TEST_P(Solvers, StopWithoutASnapshotWhenTheLossDiverges) {
  Solver solver = make_solver(slope() + layer("Exp", "w", "y", "loss_weight: -1"),
                              "base_lr: 100 lr_policy: 'fixed' max_iter: 10");
  EXPECT_ERROR(solver.solve(), "the loss is -inf at iteration 1:");
  EXPECT_THAT(files_in("."), testing::Each(Not(HasSubstr("_iter_"))));
}

TEST_P(Solvers, SayWhatIsWrongWithTheirSettings) {
  const auto refuses = [](const std::string& settings, const std::string& message) {
    EXPECT_ERROR(make_solver(slope(), settings), "solver.prototxt: " + message);
  };
  refuses("lr_policy: 'linear'", "unknown lr_policy \"linear\"");
  refuses("lr_policy: 'step'", "the step policy needs a positive stepsize");
  refuses("lr_policy: 'fixed' type: 'Adamax'", "unknown type \"Adamax\"");
  refuses("lr_policy: 'fixed' type: 'AdaGrad' momentum: 0.9", "AdaGrad takes no momentum");
  refuses("lr_policy: 'fixed' iter_size: 0", "iter_size must be positive");
  refuses("lr_policy: 'fixed' train_net: 'net.prototxt'", "exactly one of net");
  refuses("lr_policy: 'fixed' test_net: 'net.prototxt'", "there are 0 test_iter values for 1");
}

DOPPIO_TEST_ON(Solvers, each_device());

class Training : public SolverTest {
 protected:
  /// Trains y = w * x from w = 1 under the loss `weight` * y, where x is 1, and returns w.
  static float after_steps(int count, float weight, float rate) {
    Solver solver = make_solver(
        input("x", {1, 1, 1, 1}) +
            layer("Convolution", "x", "y",
                  text("convolution_param { num_output: 1 kernel_size: 1 bias_term: false }",
                       " loss_weight: ", weight, inline_blob({1, 1, 1, 1}, {1}))),
        text("lr_policy: 'fixed' base_lr: ", rate));
    set_data(solver.net().input("x"), {1});
    solver.step(count);
    return weights_of(solver)[0];
  }
};

TEST_P(Training, TeachesATinyNet) {
  Solver solver = make_solver(classifier(16, layer("BatchNorm", "conv", "conv", "name: 'norm'")),
                              "base_lr: 0.05 lr_policy: 'fixed' momentum: 0.9");
  feed(solver, 64);
  EXPECT_GT(solver.net().forward(), 0.3);
  solver.step(300);
  EXPECT_LT(solver.net().forward(), 0.02);
}

TEST_P(Training, KeepsGradientsThatAreTooSmallForFp16) {
  EXPECT_NEAR(after_steps(10, 2e-8f, 1e6f), 0.8f, 2e-3f);
}

TEST_P(Training, SkipsTheStepsThatOverflowFp16) {
  // The loss's scale is halved twice, from 4096, before 40 times it fits.
  const float taken = GetParam().precision == Precision::fp16 ? 8 : 10;
  EXPECT_NEAR(after_steps(10, 40, 1e-3f), 1 - taken * 0.04f, 1e-3f);
}

DOPPIO_TEST_ON(Training, each_precision());

}  // namespace
}  // namespace doppio
