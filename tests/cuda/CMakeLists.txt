if(TARGET doppio_cuda_conv)
  add_library(conv_trial STATIC conv_trial.cu)
  target_include_directories(conv_trial PUBLIC ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(conv_trial PUBLIC doppio_cuda_conv)

  doppio_test(cuda_conv SOURCES conv_test.cpp gemm_walk_test.cpp USES conv_trial)

  add_executable(conv_bench conv_bench.cpp)
  target_link_libraries(conv_bench PRIVATE conv_trial)
  add_executable(nms_bench nms_bench.cpp)
  target_link_libraries(nms_bench PRIVATE doppio_io doppio_plan)
  set_target_properties(conv_bench nms_bench
    PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
