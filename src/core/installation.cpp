#include "core/installation.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>

#include "doppio/error.hpp"

namespace doppio {
namespace {

namespace fs = std::filesystem;

fs::path own_binary() {
  Dl_info symbol;
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_binary), &symbol, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  // The program itself has no name among the loaded objects.
  const bool is_library = object && *object->l_name != '\0';
  std::error_code unreadable;
  return fs::canonical(is_library ? object->l_name : "/proc/self/exe", unreadable);
}

}  // namespace

std::vector<fs::path> own_folders() {
  const fs::path folder = own_binary().parent_path(), above = folder.parent_path();
  return {folder, above / "lib/doppio", above / "share/doppio", above};
}

void* plugin_symbol(const char* library, const char* symbol) {
  const std::vector<fs::path> folders = own_folders();
  const auto home = std::ranges::find_if(folders, [&](const fs::path& folder) {
    std::error_code unreadable;
    return exists(folder / library, unreadable);
  });
  // A bare name leaves the search to the loader.
  void* handle = dlopen(home == folders.end() ? library : (*home / library).c_str(), RTLD_LAZY);
  void* address = handle ? dlsym(handle, symbol) : nullptr;
  if (!address) fail(dlerror());
  return address;
}

}  // namespace doppio
