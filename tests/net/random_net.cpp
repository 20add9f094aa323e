#include "net/random_net.hpp"

#include "net/support.hpp"

namespace doppio {
namespace {

class Builder {
 public:
  explicit Builder(uint32_t seed) : dice_(seed) {}

  std::string build() {
    const int batch = dice_(2, 3);
    Image x{"x", dice_.one_in(2) ? 3 : channels(), extent(), extent()};
    prototxt_ = "force_backward: true\n" + input("x", {batch, x.channels, x.rows, x.cols});
    x = convolve(x, channels());
    for (int blocks = dice_(2, 5); blocks > 0; --blocks) x = block(x);
    if (dice_.one_in(2)) classify(x);
    return prototxt_;
  }

 private:
  struct Image {
    std::string name;
    int channels, rows, cols;
  };

  int channels() { return dice_.pick<int>({3, 5, 7, 12, 8, 16, 16, 24, 32, 64}); }
  int extent() { return dice_.pick<int>({7, 8, 9, 12, 13, 16}); }
  std::string new_name() { return text("b", ++names_); }

  std::string add(const std::string& type, const std::string& bottoms,
                  const std::string& settings = "") {
    std::string top = new_name();
    prototxt_ += layer(type, bottoms, top, settings);
    return top;
  }

  /// Adds a layer that keeps the shape, and may work in place.
  void apply(Image& x, const std::string& type, const std::string& settings = "") {
    if (dice_.one_in(3)) {
      x.name = add(type, x.name, settings);
    } else {
      prototxt_ += layer(type, x.name, x.name, text("name: '", new_name(), "' ", settings));
    }
  }

  void normalize(Image& x) {
    if (!dice_.one_in(4)) {
      apply(x, "BatchNorm", dice_.one_in(4) ? "batch_norm_param { use_global_stats: true }" : "");
    }
    if (!dice_.one_in(4))
      apply(x, "Scale", text("scale_param { bias_term: ", dice_.one_in(2), " }"));
    if (dice_.one_in(5)) apply(x, "Bias");
  }

  void activate(Image& x) {
    if (dice_.one_in(3)) {
      apply(x, dice_.pick<const char*>({"PReLU", "TanH", "Swish", "Mish", "ELU", "Dropout"}));
    } else if (dice_.one_in(6)) {
      apply(x, "Clip", text("clip_param { min: ", dice_.one_in(3) ? -1 : 0, " max: 1.5 }"));
    } else {
      apply(x, "ReLU",
            dice_.pick<const char*>({"", "", "relu_param { negative_slope: 0.1 }",
                                     "relu_param { upper_bound: 1 }",
                                     "relu_param { negative_slope: -0.2 }"}));
    }
  }

  /// Keeps the extents if the stride is 1.
  Image convolve(const Image& x, int outputs, int stride = 1) {
    const int size = dice_.pick<int>({1, 1, 3, 3, 3, 5});
    const int dilation = dice_.one_in(6) ? 2 : 1;
    int group = dice_.pick<int>({1, 1, 2, 4, x.channels});
    if (x.channels % group != 0 || outputs % group != 0) group = 1;
    const std::string settings =
        text("convolution_param { num_output: ", outputs, " kernel_size: ", size,
             " stride: ", stride, " pad: ", size / 2 * dilation, " dilation: ", dilation,
             " group: ", group, " bias_term: ", !dice_.one_in(3), " }");
    Image y{add("Convolution", x.name, settings), outputs, (x.rows - 1) / stride + 1,
            (x.cols - 1) / stride + 1};
    if (dice_.one_in(2)) normalize(y);
    return y;
  }

  Image unit(const Image& x, int outputs, int stride = 1) {
    Image y = convolve(x, outputs, stride);
    if (!dice_.one_in(5)) activate(y);
    return y;
  }

  Image depthwise(const Image& x) {
    Image y = x;
    y.name = add("Convolution", x.name,
                 text("convolution_param { kernel_size: 3 pad: 1 num_output: ", x.channels,
                      " group: ", x.channels, " }"));
    normalize(y);
    activate(y);
    return y;
  }

  Image residual(const Image& x) {
    Image y = convolve(dice_.one_in(2) ? unit(x, channels()) : x, x.channels);
    const std::string shortcut = dice_.one_in(3) ? convolve(x, x.channels).name : x.name;
    const std::string bottoms = dice_.one_in(2) ? y.name + " " + shortcut : shortcut + " " + y.name;
    y.name = add("Eltwise", bottoms,
                 dice_.pick<const char*>({"", "", "", "eltwise_param { coeff: [0.5, 1] }",
                                          "eltwise_param { operation: MAX }"}));
    if (dice_.one_in(4)) normalize(y);
    if (!dice_.one_in(4)) activate(y);
    return y;
  }

  Image concatenate(const std::vector<Image>& parts) {
    Image y{"", 0, parts[0].rows, parts[0].cols};
    for (const Image& part : parts) {
      y.name += part.name + " ";
      y.channels += part.channels;
    }
    y.name = add("Concat", y.name);
    return y;
  }

  Image branches(const Image& x) {
    std::vector<Image> parts;
    for (int count = dice_(2, 3); count > 0; --count) {
      parts.push_back(dice_.one_in(4) ? x : unit(x, channels()));
    }
    Image y = concatenate(parts);
    if (dice_.one_in(3)) normalize(y);
    return y;
  }

  /// Works on one part of the channels, and swaps it with the other.
  Image sliced(const Image& x) {
    const int point = dice_.one_in(2) ? x.channels / 2 : dice_(1, x.channels - 1);
    const Image first{new_name(), point, x.rows, x.cols};
    const Image second{new_name(), x.channels - point, x.rows, x.cols};
    prototxt_ += layer("Slice", x.name, first.name + " " + second.name,
                       text("slice_param { slice_point: ", point, " }"));
    return concatenate({unit(second, channels()), first});
  }

  Image pooled(const Image& x) {
    const int size = dice_.pick<int>({2, 2, 3});
    const char* method = dice_.one_in(3) ? "AVE" : "MAX";
    const auto shrunk = [&](int extent) { return (extent - size + 1) / 2 + 1; };
    return {add("Pooling", x.name,
                text("pooling_param { pool: ", method, " kernel_size: ", size, " stride: 2 }")),
            x.channels, shrunk(x.rows), shrunk(x.cols)};
  }

  Image enlarged(const Image& x) {
    const std::string name = dice_.one_in(2)
                                 ? add("Upsample", x.name, "upsample_param { scale: 2 }")
                                 : add("Deconvolution", x.name,
                                       text("convolution_param { kernel_size: 4 stride: 2 pad: 1 ",
                                            "num_output: ", x.channels, " }"));
    return {name, x.channels, 2 * x.rows, 2 * x.cols};
  }

  /// Squeeze and excitation.
  Image gated(Image x) {
    const std::string means =
        add("Pooling", x.name, "pooling_param { pool: AVE global_pooling: true }");
    const std::string gates = add(
        "Sigmoid",
        add("InnerProduct", means, text("inner_product_param { num_output: ", x.channels, " }")));
    x.name = add("Scale", x.name + " " + gates, "scale_param { axis: 0 }");
    return x;
  }

  Image block(Image x) {
    const bool is_small = std::min(x.rows, x.cols) < 6;
    switch (dice_(0, 10)) {
      case 0:
        return is_small ? enlarged(x) : unit(x, channels(), 2);
      case 1:
      case 2:
        return is_small ? enlarged(x) : pooled(unit(x, channels()));
      case 3:
      case 4:
        return residual(x);
      case 5:
        return branches(x);
      case 6:
        return sliced(x);
      case 7:
        return depthwise(x);
      case 8:
        return gated(x);
      case 9:
        unit(x, channels());  // Another output.
        return unit(x, channels());
      default:
        x.name = add("LRN", x.name, "lrn_param { local_size: 3 alpha: 0.1 }");
        return x;
    }
  }

  void classify(const Image& x) {
    Image y{
        add("InnerProduct", x.name, text("inner_product_param { num_output: ", channels(), " }"))};
    if (dice_.one_in(2)) apply(y, "Softmax");
  }

  Dice dice_;
  std::string prototxt_;
  int names_ = 0;
};

}  // namespace

std::string random_net(uint32_t seed) { return Builder(seed).build(); }

}  // namespace doppio
