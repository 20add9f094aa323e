add_subdirectory(conv)

doppio_library(cpu
  SOURCES backend.cpp blocks.cpp column_sums.cpp exp_sums.cpp lrn.cpp portable.cpp small_windows.cpp
  USES doppio_graph
  HIDES doppio_cpu_conv)
# Without errno and traps, loops over lanes that hold a root or a comparison can be vectorised.
set(vectorising -O3 -fno-math-errno -fno-trapping-math)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  # Lanes are stored 256 bits at a time, and a wider load would have to wait for two such stores.
  list(APPEND vectorising -mprefer-vector-width=256)
endif()
set_source_files_properties(
  blocks.cpp column_sums.cpp exp_sums.cpp lrn.cpp portable.cpp small_windows.cpp
  PROPERTIES COMPILE_OPTIONS "${vectorising}")
