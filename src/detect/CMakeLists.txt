doppio_library(detect
  SOURCES adaptation.cpp detection_graph.cpp detector.cpp evaluation.cpp models.cpp uploader.cpp
  USES doppio_labels
  HIDES doppio_net)
set_source_files_properties(models.cpp
  PROPERTIES COMPILE_DEFINITIONS DOPPIO_MODELS="${PROJECT_SOURCE_DIR}/models")
