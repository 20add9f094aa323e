doppio_library(plan
  SOURCES
    arena.cpp backends.cpp bands.cpp chain.cpp fold_norms.cpp fuse.cpp fuse_gradients.cpp
    gather.cpp lower.cpp pad_channels.cpp plan.cpp sampling.cpp schedule.cpp slices.cpp storage.cpp
    tuner.cpp waits.cpp
  USES doppio_graph
  HIDES doppio_cpu ${CMAKE_DL_LIBS})
set_source_files_properties(tuner.cpp
  PROPERTIES COMPILE_DEFINITIONS DOPPIO_VERSION="${PROJECT_VERSION}")
