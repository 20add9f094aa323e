// Runs that are resumed, killed, or shared among processes.

#include <csignal>

#include "data/database.hpp"
#include "doppio/solver.hpp"
#include "io/images.hpp"
#include "io/solver_files.hpp"
#include "net/support.hpp"
#include "team/launch.hpp"

namespace doppio {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::HasSubstr;

class LongRun : public OnTarget {
 protected:
  /// 23 noisy images of 6x6, as a database and as files with a list.
  LongRun() {
    std::string list;
    Dice dice;
    data::write_database("db", "lmdb", [&](const data::Put& put) {
      for (int i = 0; i < 23; ++i) {
        Image image{.width = 6, .height = 6, .channels = 1};
        for (int k = 0; k < 36; ++k) image.pixels.push_back(dice(0, 150) + i % 3 * k);
        write_image(text(i, ".png"), image);
        list += text(i, ".png ", i % 3, '\n');
        proto::Datum datum;
        datum.set_channels(1);
        datum.set_height(6);
        datum.set_width(6);
        datum.set_label(i % 3);
        datum.set_data(image.pixels.data(), image.pixels.size());
        put({text(100 + i), datum.SerializeAsString()});
      }
    });
    io::write_file("list.txt", list);
  }

  static std::string stored(int batch) {
    return layer("Data", "", "x label",
                 text("data_param { source: 'db' batch_size: ", batch, " }", kTransform));
  }
  static std::string shuffled(int batch) {
    return layer("ImageData", "", "x label",
                 text("image_data_param { source: 'list.txt' is_color: false shuffle: true ",
                      "batch_size: ", batch, " }", kTransform));
  }
  static std::string dropout() { return layer("Dropout", "hidden", "hidden", "name: 'drop'"); }

  /// Writes NAME.prototxt, a solver that snapshots under NAME.
  static std::string solver_file(const std::string& name, const std::string& source,
                                 const std::string& settings, const std::string& middle = "") {
    const auto product = [](const char* bottom, const char* top, int outputs) {
      return layer("InnerProduct", bottom, top,
                   text("inner_product_param { num_output: ", outputs,
                        " weight_filler { type: 'xavier' } }"));
    };
    io::write_file(
        name + ".prototxt",
        text("net_param { ", source, product("x", "hidden", 16),
             layer("TanH", "hidden", "hidden", "name: 'tanh'"), middle,
             product("hidden", "scores", 3), layer("SoftmaxWithLoss", "scores label", "loss"),
             " } momentum: 0.9 lr_policy: 'fixed' ",
             settings.starts_with("base_lr") ? "" : "base_lr: 0.02 ", settings));
    return name + ".prototxt";
  }
  static Solver open(const std::string& file, std::shared_ptr<Team> team = nullptr) {
    return Solver(file, {.device = device(), .tune = false, .team = std::move(team)});
  }

  static Floats weights_in(const std::string& file) {
    Solver solver = open(solver_file("reader", stored(1), ""));
    solver.load({file});
    Floats all;
    for (const auto& [name, blob] : all_params(solver.net())) {
      all.insert(all.end(), blob.data().begin(), blob.data().end());
    }
    return all;
  }

  static constexpr const char* kTransform =
      " transform_param { scale: 0.01 mean_value: 100 crop_size: 5 mirror: true }";
};

using Resuming = LongRun;

TEST_P(Resuming, GoesOnWithTheSameDataAndDraws) {
  for (const std::string& source : {stored(4), shuffled(4)}) {
    for (const std::string format : {"", ".h5"}) {
      const std::string file = solver_file(
          "run", source,
          text("max_iter: 30 snapshot: 17 iter_size: 2 display: 1 test_iter: 2 test_interval: 5",
               format.empty() ? "" : " snapshot_format: HDF5"),
          dropout());
      open(file).solve();
      const Floats straight = weights_in("run_iter_30.caffemodel" + format);
      const auto scores = io::read_text("run_curves.csv");
      Solver resumed = open(file);
      resumed.restore("run_iter_17.solverstate" + format);
      resumed.solve();
      EXPECT_EQ(weights_in("run_iter_30.caffemodel" + format), straight);
      EXPECT_EQ(io::read_text("run_curves.csv"), scores);
    }
  }
}

TEST_P(Resuming, StartsTheDataAgainAfterCaffe) {
  const std::string file = solver_file("run", stored(4), "max_iter: 1");
  open(file).solve();
  io::SolverState state = io::read_solver_state("run_iter_1.solverstate");
  state.progress.reset();
  io::write_solver_state("caffe.solverstate", state);
  for (const auto& [name, labels] : {std::pair("caffe.solverstate", Floats{0, 1, 2, 0}),
                                     {"run_iter_1.solverstate", {1, 2, 0, 1}}}) {
    Solver solver = open(file);
    solver.restore(name);
    solver.step(1);
    EXPECT_EQ(data_of(solver.net().blob("label")), labels);
  }
}

TEST_P(Resuming, TakesTheLatestSnapshotThatIsWhole) {
  const std::string file = solver_file("run", stored(4), "max_iter: 12 snapshot: 3");
  EXPECT_FALSE(open(file).restore_latest());
  open(file).solve();
  cut_in_half("run_iter_12.solverstate");
  fs::remove("run_iter_9.caffemodel");
  Solver solver = open(file);
  EXPECT_TRUE(solver.restore_latest());
  EXPECT_EQ(solver.iteration(), 6);

  for (const char* name : {"run_iter_6.caffemodel", "run_iter_3.caffemodel"}) cut_in_half(name);
  EXPECT_ERROR(open(file).restore_latest(), "none of the 4 snapshots under run can be resumed");
}

TEST_P(Resuming, IsPossibleAfterAnyStop) {
  Solver solver = open(solver_file("run", stored(4), "max_iter: 9 snapshot_after_train: false"));
  solver.on_iteration([] { return Solver::Request::stop; });
  solver.solve();
  EXPECT_THAT(files_in("."), Contains("run_iter_1.solverstate"));
}

DOPPIO_TEST_ON(Resuming, each_device());

using Deterministic = LongRun;

TEST_P(Deterministic, RunsAgreeInEveryBitEvenIfResumed) {
  const std::string convolutions =
      layer("Convolution", "x", "wide",
            "convolution_param { num_output: 32 kernel_size: 3 pad: 8 "
            "weight_filler { type: 'xavier' } }") +
      layer("BatchNorm", "wide", "wide", "name: 'norm'") +
      layer("Convolution", "wide", "deep",
            "convolution_param { num_output: 16 kernel_size: 3 stride: 2 "
            "weight_filler { type: 'xavier' } }") +
      layer("Reduction", "deep", "penalty",
            "loss_weight: 0.0001 reduction_param { operation: SUMSQ }");
  const std::string file =
      solver_file("run", shuffled(16), "max_iter: 20 snapshot: 7", dropout() + convolutions);
  const auto train = [&](const std::string& state) {
    Solver solver(file, {.device = device(),
                         .precision = GetParam().precision,
                         .tune = true,
                         .deterministic = true});
    if (!state.empty()) solver.restore(state);
    solver.solve();
    return io::read_file("run_iter_20.caffemodel");
  };
  const std::string first = train("");
  EXPECT_TRUE(train("") == first);
  EXPECT_TRUE(train("run_iter_7.solverstate") == first);
}

DOPPIO_TEST_ON(Deterministic, each_precision());

using TeamOfOne = LongRun;

TEST_P(TeamOfOne, ExchangesItsGradientsUnchanged) {
  const std::string settings = "max_iter: 20 random_seed: 1";
  open(solver_file("plain", stored(4), settings)).solve();
  open(solver_file("team", stored(4), settings), std::make_shared<Alone>()).solve();
  EXPECT_THAT(weights_in("team_iter_20.caffemodel"),
              IsNear(weights_in("plain_iter_20.caffemodel"), 1e-6f));
}

DOPPIO_TEST_ON(TeamOfOne, each_device());

class Processes : public LongRun {
 protected:
  static constexpr const char* kSettings =
      "max_iter: 100 random_seed: 1 test_iter: 3 test_interval: 50 ";

  /// Runs `doppio train` after `launcher`, with its log in log.txt.
  static int train(const std::string& launcher, const std::string& arguments) {
    const std::string command =
        text("exec ", launcher, " " DOPPIO_COMMAND " train --cpu --threads 1 ", arguments,
             " 2> log.txt");
    return std::system(command.c_str());
  }
  static int train_forked(int size, const std::string& file) {
    return fork_team(size, [&](const std::shared_ptr<Team>& team) {
      Solver solver = open(file, team);
      solver.restore_latest();
      solver.solve();
      return 0;
    });
  }
  static Floats alone(const std::string& source) {
    open(solver_file("alone", source, kSettings)).solve();
    return weights_in("alone_iter_100.caffemodel");
  }
};

TEST_P(Processes, UnderMpiMatchOneWithTheirWholeBatch) {
#ifdef DOPPIO_MPIEXEC
  const Floats expected = alone(shuffled(8));
  for (const int ranks : {2, 4}) {
    const std::string file = solver_file("team", shuffled(8 / ranks), kSettings);
    // Open MPI's plugins leave memory behind, and take their locks in varying order.
    const std::string launcher =
        text("env LSAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=detect_deadlocks=0 ", DOPPIO_MPIEXEC,
             " --allow-run-as-root --oversubscribe -n ", ranks);
    ASSERT_EQ(train(launcher, "--solver " + file), 0) << io::read_text("log.txt");
    EXPECT_THAT(weights_in("team_iter_100.caffemodel"), IsNear(expected, 1e-5f));
  }
#else
  GTEST_SKIP() << "This build has no MPI.";
#endif
}

TEST_P(Processes, MayResumeInAnotherNumber) {
  ASSERT_EQ(train_forked(4, solver_file("team", stored(2), text(kSettings, "snapshot: 60"))), 0);
  fs::remove("team_iter_100.solverstate");
  fs::remove("team_iter_100.caffemodel");
  ASSERT_EQ(train_forked(2, solver_file("team", stored(2), text(kSettings, "iter_size: 2"))), 0);
  EXPECT_THAT(weights_in("team_iter_100.caffemodel"), IsNear(alone(stored(8)), 1e-5f));
}

TEST_P(Processes, ShareOutTheTestsBatches) {
  const std::string settings =
      "base_lr: 0 random_seed: 1 max_iter: 1 test_iter: 3 test_interval: 1";
  ASSERT_EQ(train_forked(4, solver_file("team", stored(2), settings)), 0);
  open(solver_file("alone", stored(2), settings)).solve();
  EXPECT_THAT(io::read_text("alone_curves.csv"), HasSubstr("1,\"test0/loss\""));
  EXPECT_EQ(io::read_text("team_curves.csv"), io::read_text("alone_curves.csv"));
}

TEST_P(Processes, AllEndWhenOneFails) {
  const auto failing = [](const std::function<int()>& failure) {
    return fork_team(3, [&](const std::shared_ptr<Team>& team) {
      return team->place().rank == 1 ? failure() : team->gather(0).front();
    });
  };
  EXPECT_EQ(failing([] { return 7; }), 7);
  EXPECT_ERROR(failing([] { return std::raise(SIGKILL); }), "a worker has died: Killed");
}

TEST_P(Processes, LoseNothingWhenKilled) {
  const std::string settings = "max_iter: 3000 snapshot: 40 random_seed: 1";
  ASSERT_EQ(
      train("", "--notune --solver " + solver_file("whole", shuffled(4), settings, dropout())), 0);
  const std::string again =
      "--notune --snapshot latest --solver " + solver_file("cut", shuffled(4), settings, dropout());
  Dice dice;
  for (int i = 0; i < 12; ++i) {
    train(text("timeout -s ", i % 3 == 0 ? "TERM " : "KILL ", dice(20, 90) / 1000.0), again);
  }
  ASSERT_EQ(train("", again), 0) << io::read_text("log.txt");
  EXPECT_EQ(weights_in("cut_iter_3000.caffemodel"), weights_in("whole_iter_3000.caffemodel"));
}

DOPPIO_TEST_ON(Processes, std::vector{each_device().front()});

}  // namespace
}  // namespace doppio
