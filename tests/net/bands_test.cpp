#include "core/parallel.hpp"
#include "net/support.hpp"

namespace doppio {
namespace {

class Bands : public OnTarget {
 protected:
  void TearDown() override {
    set_thread_count(0);
    OnTarget::TearDown();
  }

  static std::string convolution(const std::string& bottom, const std::string& top, int outputs,
                                 const std::string& settings = "kernel_size: 1") {
    return layer("Convolution", bottom, top,
                 text("convolution_param { weight_filler { type: 'xavier' } ",
                      "bias_filler { type: 'uniform' } num_output: ", outputs, " ", settings, "}"));
  }

  static void expect_as_plain(const std::string& prototxt, const std::string& output) {
    const auto result = [&](bool optimize) {
      NetOptions how = options();
      how.optimize = optimize;
      Net net = make_net(prototxt, how);
      set_data(net.input("x"), Dice().uniform(net.input("x").count()));
      net.forward();
      return data_of(net.blob(output));
    };
    const Floats expected = result(false);
    EXPECT_LE(norm_of(difference(result(true), expected)), 1e-5 * norm_of(expected)) << prototxt;
  }
};

TEST_P(Bands, GiveWhatWholeLayersGive) {
  Dice dice;
  const auto window = [&](int size) {
    return text("kernel_size: ", size, " stride: ", dice(1, 2), " pad: ", dice(0, size - 1));
  };
  for (int round = 0; round < 40; ++round) {
    set_thread_count(dice(1, 5));
    int channels = dice(1, 6);
    std::string prototxt = input("x", {dice(1, 3), channels, dice(90, 120), dice(90, 120)});
    std::string blob = "x";
    for (int depth = 0; depth < 4; ++depth) {
      const std::string bottom = std::exchange(blob, text("y", depth));
      const int kind = depth == 0 ? dice(0, 1) : dice(0, 3);
      if (kind < 2) channels = dice(9, 40);
      if (kind == 0) prototxt += convolution(bottom, blob, channels);
      if (kind == 1) prototxt += convolution(bottom, blob, channels, window(dice(1, 2)));
      if (kind == 2) {
        prototxt +=
            convolution(bottom, blob, channels,
                        text(window(dice(2, 4)), " group: ", channels, " dilation: ", dice(1, 2)));
      }
      if (kind == 3) {
        prototxt += layer("Pooling", bottom, blob, "pooling_param { " + window(3) + " }");
      }
    }
    expect_as_plain(prototxt, blob);
  }
}

TEST_P(Bands, AddAResidualAndWriteIntoAConcatenation) {
  set_thread_count(3);
  expect_as_plain(input("x", {1, 8, 61, 70}) + convolution("x", "a", 8) +
                      convolution("a", "wide", 96) +
                      convolution("wide", "deep", 96, "kernel_size: 3 pad: 1 group: 96") +
                      convolution("deep", "b", 8) + layer("Eltwise", "a b", "sum") +
                      layer("Concat", "sum x", "both") + convolution("both", "y", 3),
                  "y");
}

TEST_P(Bands, NeverHoldTheWideTensorsWhole) {
  set_thread_count(2);
  constexpr size_t kWideBytes = sizeof(float) * 128 * 200 * 200;
  Net net = make_net(input("x", {1, 4, 200, 200}) + convolution("x", "wide", 128) +
                     convolution("wide", "deep", 128, "kernel_size: 3 pad: 1 group: 128") +
                     convolution("deep", "y", 4));
  const Profile profile = net.profile_forward(1);
  EXPECT_LT(profile.bytes, kWideBytes / 2);
  EXPECT_THAT(profile.entries, testing::Contains(testing::Field(&Profile::Entry::layer, "deep")));
}

DOPPIO_TEST_ON(Bands, std::vector{each_device().front()});

}  // namespace
}  // namespace doppio
