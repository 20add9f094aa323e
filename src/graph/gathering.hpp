#pragma once

#include <map>
#include <memory>
#include <typeindex>

namespace doppio {

/// Collects the work of small kernels that are independent of each other, so that a GPU starts it
/// in a few launches. See Kernel::kin.
class Gathering {
 public:
  /// Work that runs the same code.
  struct Batch {
    virtual ~Batch() = default;
    virtual void launch(void* stream) const = 0;
  };

  template <class Kind>
  Kind& batch() {
    std::unique_ptr<Batch>& batch = batches_[typeid(Kind)];
    if (!batch) batch = std::make_unique<Kind>();
    return static_cast<Kind&>(*batch);
  }

  void launch(void* stream) const {
    for (const auto& [kind, batch] : batches_) batch->launch(stream);
  }

 private:
  std::map<std::type_index, std::unique_ptr<Batch>> batches_;
};

}  // namespace doppio
