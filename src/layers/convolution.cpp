#include "layers/catalogue.hpp"
#include "layers/geometry.hpp"

namespace doppio {
namespace {

enum class Direction : uint8_t { forward, transposed };

/// A convolution's geometry. The axes before `axis` all count as the batch.
class Geometry {
 public:
  Geometry(const proto::ConvolutionParameter& spec, const Shape& input, Direction direction)
      : input_(input), axis_(input.canonical(spec.axis())) {
    const auto list = [](const auto& field) { return std::vector(field.begin(), field.end()); };
    const int axes = input.rank() - axis_ - 1;
    std::vector<Sweep> sweeps =
        spelled_sweeps(spec, axes, list(spec.kernel_size()), list(spec.stride()), list(spec.pad()));
    const auto dilations = Spelling{"dilation", list(spec.dilation()), {}, 1}.per_axis(axes);
    for (int i = 0; i < axes; ++i) {
      sweeps[i].dilation = dilations[i];
      fit(sweeps[i], checked_extent(input[axis_ + 1 + i], "the input's extent"), direction);
      kernel_ = kernel_ + Shape{sweeps[i].size};
    }
    checked_extent(kernel_.count(), "the kernel's size");
    window_ = make_window(sweeps);
  }

  const Window& window() const { return window_; }
  const Shape& kernel() const { return kernel_; }
  int64_t channels() const { return input_[axis_]; }

  Value batched(Value x) const {
    require(x.shape() == input_, "the bottoms must have one shape, not ", input_, " and ",
            x.shape());
    return reshape(x, Shape{input_.count(0, axis_)} + input_.from(axis_));
  }
  Value unbatched(Value y) const { return reshape(y, input_.slice(0, axis_) + y.shape().from(1)); }

 private:
  void fit(Sweep& sweep, int extent, Direction direction) const {
    const int64_t span = int64_t{sweep.size - 1} * sweep.dilation + 1;
    const int64_t padding = int64_t{2} * sweep.pad;
    if (direction == Direction::transposed) {
      const int64_t grown = int64_t{extent - 1} * sweep.stride + span - padding;
      require(grown > 0, "a pad of ", sweep.pad, " leaves nothing of the output");
      sweep.in = checked_extent(grown, "the output's extent");
      sweep.out = extent;
      return;
    }
    // Caffe rounds towards zero, so a kernel that overhangs by less than a stride gives one output.
    const int64_t room = extent + padding - span;
    require(room > -sweep.stride, "a kernel that spans ", span, " with a pad of ", sweep.pad,
            " does not fit the input of ", input_);
    sweep.in = checked_extent(extent + std::max<int64_t>(-room, 0), "the kernel's span");
    sweep.out = checked_extent(room / sweep.stride + 1, "the output's extent");
  }

  Shape input_;
  int axis_;
  Shape kernel_;
  Window window_;
};

/// `x` with zeros at its ends, where a kernel overhangs it.
Value filled_up(Value x, const Window& window) {
  const Shape extents{window.depth.in, window.rows.in, window.cols.in};
  for (int axis = 2; axis < x.rank(); ++axis) {
    const int64_t zeros = extents[axis - x.rank() + extents.rank()] - x.dim(axis);
    if (zeros > 0) x = concat({x, filled(x.graph(), x.shape().with(axis, zeros), 0)}, axis);
  }
  return x;
}

template <Direction kDirection>
Values convolve_as(const proto::ConvolutionParameter& spec, LayerContext& layer) {
  const Geometry geometry(spec, layer.input().shape(), kDirection);
  const int64_t inputs = geometry.channels(), outputs = spec.num_output();
  const int group = checked_extent(spec.group(), "group");
  require(outputs > 0 && group > 0, "num_output and group must be positive");
  require(inputs % group == 0, "group (", group, ") must divide the input's ", inputs, " channels");
  require(outputs % group == 0, "group (", group, ") must divide num_output (", outputs, ")");

  constexpr bool kForward = kDirection == Direction::forward;
  const Shape channels = kForward ? Shape{outputs, inputs / group} : Shape{inputs, outputs / group};
  const Value filter = layer.param(channels + geometry.kernel(), spec.weight_filler());
  const Value bias = spec.bias_term() ? layer.param({outputs}, spec.bias_filler()) : Value{};
  Values tops;
  const Window& window = geometry.window();
  for (const Value bottom : layer.inputs()) {
    const Value x = geometry.batched(bottom);
    const Value y = kForward ? convolve(filled_up(x, window), filter, window, group)
                             : data_gradient(x, filter, window, group);
    tops.push_back(geometry.unbatched(bias ? y + align(bias, y, 1) : y));
  }
  return tops;
}

template <Direction kDirection>
Values convolution(LayerContext& layer) {
  return convolve_as<kDirection>(layer.spec().convolution_param(), layer);
}

/// Its fork gives each channel one filter, whatever num_output and group say.
Values depthwise(LayerContext& layer) {
  proto::ConvolutionParameter spec = layer.spec().convolution_param();
  spec.set_num_output(checked_extent(layer.input().dim(spec.axis()), "the number of channels"));
  spec.set_group(spec.num_output());
  return convolve_as<Direction::forward>(spec, layer);
}

Values im2col(LayerContext& layer) {
  const Geometry geometry(layer.spec().convolution_param(), layer.input().shape(),
                          Direction::forward);
  const Value x = filled_up(geometry.batched(layer.input()), geometry.window());
  return {geometry.unbatched(unfold(x, geometry.window()))};
}

}  // namespace

LayerTypes convolution_layers() {
  constexpr LayerType::Count kAny{1, LayerType::kMany};
  return {
      {"Convolution", convolution<Direction::forward>, kAny, kAny},
      {"ConvolutionDepthwise", depthwise},
      {"Deconvolution", convolution<Direction::transposed>, kAny, kAny},
      {"DepthwiseConvolution", convolution<Direction::forward>, kAny, kAny},
      {"Im2col", im2col},
      {"NdConvolution", convolution<Direction::forward>, kAny, kAny},
  };
}

}  // namespace doppio
