#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace doppio {

class Gathering;

/// The addresses for one run of a kernel, in the order of its op's operands; null for an absent
/// one. They stay the same from run to run. A tensor starts on a multiple of 16 bytes.
struct Launch {
  std::span<void* const> inputs;
  std::span<void* const> outputs;
  void* workspace = nullptr;  ///< Scratch memory, with no content on entry.
  void* stream = nullptr;     ///< A cudaStream_t, which may be capturing. Unused on the CPU.
  Gathering* gathering = nullptr;

  template <class T>
  const T* in(size_t index) const {
    return index < inputs.size() ? static_cast<const T*>(inputs[index]) : nullptr;
  }
  template <class T>
  T* out(size_t index = 0) const {
    return static_cast<T*>(outputs[index]);
  }
};

/// Lines of pixels from `first` to before `last`, counted through all the images of a batch.
struct Lines {
  int64_t first = 0, last = 0;

  int64_t count() const { return last - first; }
};

using Routine = std::function<void(const Launch&)>;
using LineRoutine = std::function<void(const Launch&, Lines)>;

/// One way to compute one op for fixed shapes.
struct Kernel {
  /// Rearranges one input into a form of the kernel's own, which `Kernel::run` gets in its place.
  /// The plan repeats it only when that input changes.
  struct Packing {
    int input = 0;
    size_t bytes = 0;
    Routine run;  ///< From inputs[0] to outputs[0].
    std::string kin;
  };

  Routine run;
  size_t workspace = 0;  ///< In bytes.
  std::optional<Packing> packing;
  /// Optional, for a planar convolution or pooling on the CPU. Computes some lines of one image on
  /// the calling thread, without a workspace. It touches only them and the input's lines under
  /// them, and gives the same bits as `run`.
  LineRoutine run_lines;
  /// Optional, for a kernel without a workspace: `run` adds its work to the launch's gathering, if
  /// there is one. Kernels of the same kin then share their launches.
  std::string kin;
};

/// A kernel on offer. Listing one is cheap; the work is in `build`, which may still decline.
struct Candidate {
  std::string name;  ///< Tells it from the op's other candidates, in reports and the tuning cache.
  std::function<std::optional<Kernel>()> build;
};

/// The likeliest to be fastest comes first: it runs until the plan has been tuned.
using Candidates = std::vector<Candidate>;

}  // namespace doppio
