# Batches save nothing where the time goes into kernels.
set(CMAKE_UNITY_BUILD OFF)

doppio_library(cuda_portable
  SOURCES gathering.cu portable.cu small_norms.cu small_windows.cu winograd.cu
  USES doppio_graph CUDA::cudart_static)
# Within 2 units in the last place, and several times shorter than the exactly rounded forms.
target_compile_options(doppio_cuda_portable PRIVATE --prec-div=false --prec-sqrt=false)
add_subdirectory(conv)

add_library(doppio_cuda MODULE
  backend.cpp capture.cpp cublas.cpp cudnn_graph.cpp cudnn_kernels.cpp epilogue.cpp padded.cpp
  products.cpp)
target_include_directories(doppio_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
# cuBLASLt is loaded on demand, and stands here for its headers and its folder.
target_link_libraries(doppio_cuda
  PRIVATE doppio_cuda_portable doppio_cuda_conv CUDA::cublasLt ${CUDNN_LIBRARY})
target_link_options(doppio_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
