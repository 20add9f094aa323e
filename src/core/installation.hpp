#pragma once

#include <filesystem>
#include <vector>

namespace doppio {

/// Where Doppio's own files may lie, seen from the program or library that holds this code: in a
/// Python package, a build folder or an installed tree.
std::vector<std::filesystem::path> own_folders();

/// The address of `symbol` in a library that is loaded on demand. Throws if either is missing.
void* plugin_symbol(const char* library, const char* symbol);

template <class Exported>
const Exported& load_plugin(const char* library, const char* symbol) {
  return *static_cast<const Exported*>(plugin_symbol(library, symbol));
}

}  // namespace doppio
