#pragma once

#include <numbers>
#include <span>

#include "dice.hpp"
#include "doppio/net.hpp"
#include "io/support.hpp"

// What tests need to write a net in a few lines and run it on every device.
namespace doppio {

using Floats = std::vector<float>;

inline constexpr float kLn2 = std::numbers::ln2_v<float>;

/// Where a test runs.
struct Target {
  const char* name;
  Device device;
  Precision precision = Precision::fp32;
};
std::ostream& operator<<(std::ostream& stream, const Target& target);

/// The CPU and the GPU, in fp32.
std::vector<Target> each_device();
/// Those, and the GPU in its other precisions.
std::vector<Target> each_precision();

/// Runs a test in a folder and with a cache of its own, or skips it if its device is missing.
class OnTarget : public InFolder, public testing::WithParamInterface<Target> {
 protected:
  void SetUp() override;

  static Device device() { return GetParam().device; }
  /// For the test's target, with a fixed seed.
  static NetOptions options(Phase phase = Phase::test);
  /// Errors call the definition "net.prototxt".
  static Net make_net(const std::string& prototxt, const NetOptions& how = options());
};

#define DOPPIO_TEST_ON(Suite, targets) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(targets), testing::PrintToStringParamName())

/// One line of prototxt. The blobs' names are separated by spaces. Unless `rest` names the layer,
/// it is called as its first top is.
std::string layer(const std::string& type, const std::string& bottoms, const std::string& tops,
                  const std::string& rest = "");
std::string input(const std::string& name, const Shape& shape);
/// "shape { dim: ... }".
std::string spelled(const Shape& shape);
/// A layer's inline blob.
std::string inline_blob(const Shape& shape, const Floats& values);

Floats data_of(const Blob& blob);
Floats diff_of(const Blob& blob);
void set_data(Blob blob, const Floats& values);
/// The parameters of all layers, under names such as "conv1[0]".
std::vector<std::pair<std::string, Blob>> all_params(Net& net);

/// The root of the sum of squares.
double norm_of(const Floats& values);
Floats difference(Floats a, const Floats& b);

/// Matches floats that are each within `tolerance` of the expected ones.
testing::Matcher<const Floats&> IsNear(const Floats& expected, float tolerance = 1e-5f);

}  // namespace doppio
