#pragma once

#include <map>
#include <set>

#include "doppio/net.hpp"
#include "io/model.hpp"
#include "net/layer.hpp"
#include "plan/plan.hpp"

namespace doppio {

/// The ops of one pass through a net, as its layers emit them.
struct Assembly {
  enum class Kind : uint8_t {
    pass,    ///< A new pass, which moves statistics and states on.
    replay,  ///< The last pass again, without effects.
    probe,   ///< The coming pass, without effects.
  };

  struct Loss {
    Value value;
    float weight;
  };

  /// Which nodes and tops came from one layer.
  struct Extent {
    size_t first_node, last_node;
    Values tops;
  };

  explicit Assembly(Kind kind) : kind(kind) {}

  /// Leaves out the layers before `layer`. `stand_ins` are their tops, and the net's inputs.
  void start_at(size_t layer, const std::map<std::string, Blob>& stand_ins);
  size_t next_layer() const { return first_layer + layers.size(); }

  Kind kind;
  Graph graph;
  size_t first_layer = 0;
  std::map<std::string, Blob> given;
  /// The net's inputs. One that is set beforehand stands in for the user's blob.
  std::map<std::string, Value> inputs;
  std::map<std::string, Value> blobs;            ///< Each after its last in-place layer.
  std::map<const Parameter*, Value> parameters;  ///< Those set beforehand stand in, too.
  std::vector<Loss> losses;
  std::vector<Extent> layers;
  Value peeked;  ///< The last value that a layer peeked at.

  /// The weighted sum of the losses.
  Value total_loss();
};

/// The shape and the storage of each input. A plan holds for as long as they stay the same.
using InputLayout = std::vector<std::pair<Shape, SharedBuffer>>;

/// A net's layers and everything that they keep: the part of a Net, a Solver or a Detector that
/// does not depend on what is planned with it.
class Network {
 public:
  /// A net made with a `source` uses its backend, and the parameters of its layers of the same
  /// name.
  Network(io::Model model, const NetOptions& options, Network* source = nullptr);

  /// Lets the layers before `end` that the assembly still lacks emit their ops.
  void emit(Assembly& assembly, size_t end = SIZE_MAX);
  /// Lets the next layer emit its ops for `bottoms`, and returns its tops.
  const Values& emit_next(Assembly& assembly, const Values& bottoms);
  /// Fuses unless the options forbid it. See plan/fuse.hpp.
  void fuse(Assembly& assembly, const Values& kept, bool for_training) const;
  std::unique_ptr<Plan> compile(Assembly& assembly);

  /// These surround the run of a plan of Assembly::Kind::pass.
  void begin_pass();
  void end_pass();
  /// The same in parts, for a pass through only some layers or in several plans.
  void next_pass() { clock_.pass += turns_.stride; }
  void before_layers(size_t begin, size_t end);
  void after_layers(size_t begin, size_t end);
  /// Gives the plans that run next the random draws of `pass`.
  void use_pass(uint64_t pass);
  /// Numbers the last pass. Random draws depend on it.
  uint64_t pass() const { return clock_.pass; }
  uint64_t seed() const { return clock_.seed; }
  /// Which pass of the seed's sequence comes next, from 0.
  int64_t next_turn() const { return static_cast<int64_t>(clock_.pass) + turns_.stride - 1; }
  /// Has the data layers and the random draws go on with other passes, or those of another seed.
  void restart(uint64_t seed, Turns turns);
  /// Waits for the device, and throws if any pass so far has met an index out of range.
  void check_indices();
  /// Whether each pass through these layers needs a plan of its own.
  bool is_dynamic(size_t begin = 0, size_t end = SIZE_MAX) const;

  const proto::NetParameter& header() const { return header_; }
  /// Changes to the precision and the tuning apply to later plans.
  NetOptions& options() { return options_; }
  const std::shared_ptr<Backend>& backend() const { return backend_; }
  std::vector<Layer>& layers() { return layers_; }
  Layer* find_layer(const std::string& name);
  /// Each once, in the order of Caffe's solver history.
  const std::vector<SharedParameter>& parameters() const { return parameters_; }
  /// Runs the fillers of the parameters that have no values yet.
  void fill_parameters();
  /// From now on uses the weights of the other net's layers of the same names.
  void share_with(Network& other);
  /// Takes a net from the CPU to a GPU.
  void move_to(Device gpu);
  /// Grows whenever one of those two, or `restart`, has made earlier plans useless.
  uint64_t revision() const { return *revision_; }

  const std::vector<std::string>& input_names() const { return input_names_; }
  const std::vector<std::string>& output_names() const { return output_names_; }
  /// Whether the blob is an input, or another that is filled from outside the plans.
  bool holds(const std::string& name) const { return inputs_.contains(name); }
  Blob& input(const std::string& name);
  InputLayout input_layout() const;
  float loss_weight(const std::string& blob) const;

 private:
  class Context;

  void connect(const Layer& layer, std::map<std::string, bool>& consumed);
  void emit_layer(Assembly& assembly, size_t index, const Values& bottoms);

  NetOptions options_;
  Network* source_;  // Only during construction.
  std::shared_ptr<Backend> backend_;
  proto::NetParameter header_;  // The definition without its layers.
  std::vector<Layer> layers_;
  std::map<std::string, size_t> layer_indices_;

  std::vector<SharedParameter> parameters_;
  size_t parameter_bytes_ = 0;
  std::map<std::string, std::pair<SharedParameter, proto::ParamSpec>> shared_;  // By param name.
  std::map<std::string, Blob> inputs_;
  std::vector<std::string> input_names_, output_names_;
  std::map<std::string, float> loss_weights_;

  std::shared_ptr<uint64_t> revision_;  // Shared with the source, as the parameters are.
  Turns turns_;
  RandomClock clock_;
  SharedBuffer clock_buffer_;        // Null if no layer draws.
  std::set<size_t> dynamic_layers_;  // Those whose tops' shapes depend on data.
};

}  // namespace doppio
