doppio_library(cuda_conv
  SOURCES
    candidates.cu cost.cpp depthwise.cu depthwise_gradients.cu gemm.cu gemm_filter.cu
    gemm_walk.cpp groups.cpp halo.cu stem.cu tensor_map.cpp thin_filter.cu
  USES CUDA::cudart_static)
