#include "net/support.hpp"

#include <glog/logging.h>

#include "net/network.hpp"

namespace doppio {
namespace {

std::string fields(const char* field, const std::string& names) {
  std::string result;
  std::istringstream stream(names);
  for (std::string name; stream >> name;) result += text(field, ": '", name, "' ");
  return result;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Target& target) {
  return stream << target.name;
}

std::vector<Target> each_device() { return {{"cpu", Device::cpu()}, {"gpu", Device::gpu()}}; }

std::vector<Target> each_precision() {
  std::vector<Target> targets = each_device();
  targets.push_back({"gpu_tf32", Device::gpu(), Precision::tf32});
  targets.push_back({"gpu_fp16", Device::gpu(), Precision::fp16});
  targets.push_back({"gpu_bf16", Device::gpu(), Precision::bf16});
  return targets;
}

void OnTarget::SetUp() {
  if (device().is_gpu() && gpu_count() == 0) GTEST_SKIP() << "There is no GPU.";
  setenv("XDG_CACHE_HOME", std::filesystem::absolute("cache").c_str(), 1);
  FLAGS_minloglevel = google::GLOG_ERROR;
}

NetOptions OnTarget::options(Phase phase) {
  return {.phase = phase, .device = device(), .precision = GetParam().precision, .seed = 1};
}

Net OnTarget::make_net(const std::string& prototxt, const NetOptions& how) {
  return Net(std::make_shared<Network>(io::parse_model(prototxt, "net.prototxt"), how));
}

std::string layer(const std::string& type, const std::string& bottoms, const std::string& tops,
                  const std::string& rest) {
  const std::string name = rest.starts_with("name:") ? "" : tops.substr(0, tops.find(' '));
  return text("layer { ", fields("name", name), fields("type", type), fields("bottom", bottoms),
              fields("top", tops), rest, " }\n");
}

std::string input(const std::string& name, const Shape& shape) {
  return layer("Input", "", name, text("input_param { ", spelled(shape), " }"));
}

std::string spelled(const Shape& shape) {
  std::string dims;
  for (const int64_t dim : shape) dims += text("dim: ", dim, " ");
  return text("shape { ", dims, "}");
}

std::string inline_blob(const Shape& shape, const Floats& values) {
  std::ostringstream data;
  data.precision(9);
  for (const float value : values) data << " data: " << value;
  return text(" blobs { ", spelled(shape), data.str(), " }");
}

Floats data_of(const Blob& blob) { return {blob.data().begin(), blob.data().end()}; }
Floats diff_of(const Blob& blob) { return {blob.diff().begin(), blob.diff().end()}; }

void set_data(Blob blob, const Floats& values) {
  ASSERT_EQ(std::ssize(values), blob.count());
  std::ranges::copy(values, blob.mutable_data().begin());
}

std::vector<std::pair<std::string, Blob>> all_params(Net& net) {
  std::vector<std::pair<std::string, Blob>> params;
  for (const std::string& name : net.layers_with_params()) {
    int index = 0;
    for (const Blob& blob : net.params(name))
      params.emplace_back(text(name, '[', index++, ']'), blob);
  }
  return params;
}

double norm_of(const Floats& values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::sqrt(squares);
}

Floats difference(Floats a, const Floats& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] -= b.at(i);
  return a;
}

testing::Matcher<const Floats&> IsNear(const Floats& expected, float tolerance) {
  return testing::Pointwise(testing::FloatNear(tolerance), expected);
}

}  // namespace doppio
