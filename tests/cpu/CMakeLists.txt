doppio_test(cpu_kernels
  SOURCES
    backend_test.cpp
    convolution_test.cpp
    harness.cpp
    long_list_test.cpp
    matrix_test.cpp
    parallel_test.cpp
    sparsity_test.cpp
  USES doppio_cpu doppio_cpu_conv)
# The references are plain loops, which would crawl unoptimised.
set_source_files_properties(backend_test.cpp convolution_test.cpp harness.cpp long_list_test.cpp
                            matrix_test.cpp
  PROPERTIES COMPILE_OPTIONS -O1)

# The cases above run under the best instruction set.
foreach(isa baseline avx2)
  add_test(NAME cpu_kernels.${isa} COMMAND cpu_kernels_test)
  set_tests_properties(cpu_kernels.${isa} PROPERTIES ENVIRONMENT DOPPIO_ISA=${isa})
endforeach()
