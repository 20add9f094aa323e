add_library(doppio_test_support STATIC support.cpp)
target_include_directories(doppio_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(doppio_test_support PRIVATE -O0)
target_link_libraries(doppio_test_support PUBLIC doppio_net GTest::gmock)

doppio_test(net
  SOURCES
    bands_test.cpp candidates_test.cpp detector_test.cpp gather_test.cpp gradient_test.cpp
    net_test.cpp planner_test.cpp random_net.cpp rewriting_test.cpp schedule_test.cpp solver_test.cpp
  USES doppio_test_support doppio_detect doppio_solver)

doppio_test(layers
  SOURCES
    box_layers_test.cpp caffe_layers_test.cpp examples_test.cpp fork_layers_test.cpp
    research_layers_test.cpp
  USES doppio_test_support doppio_detect doppio_solver)
set_source_files_properties(examples_test.cpp
  PROPERTIES COMPILE_DEFINITIONS DOPPIO_MODELS="${PROJECT_SOURCE_DIR}/models")
