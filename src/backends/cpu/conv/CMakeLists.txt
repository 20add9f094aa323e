doppio_library(cpu_conv
  SOURCES
    amx.cpp
    bf16.cpp
    candidates.cpp
    depthwise.cpp
    direct.cpp
    filter_sums.cpp
    matrix.cpp
    offsets.cpp
    partition.cpp
    pass.cpp
    patches.cpp
    pool.cpp
    product.cpp
    routines.cpp
    sparse_vector.cpp
    sparsity.cpp
    tiling.cpp
    wide_gradient.cpp
    winograd.cpp
    winograd_gradient.cpp
  USES doppio_graph)
target_compile_options(doppio_cpu_conv PRIVATE -O3)

# Compiles `sources` with the given flags into the namespace doppio::cpu::ISA.
function(add_instruction_set isa sources)
  set(target doppio_cpu_${isa})
  list(TRANSFORM sources PREPEND simd/)
  add_library(${target} OBJECT ${sources})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE DOPPIO_ISA=${isa} DOPPIO_ISA_NAME="${isa}")
  target_compile_options(${target} PRIVATE -O3 -ffp-contract=fast ${ARGN})
  # Only addresses are checked here: these unrolled loops take many minutes to compile otherwise.
  target_compile_options(${target} PRIVATE
    -fno-sanitize=undefined $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=fuzzer-no-link>)
  target_sources(doppio_cpu_conv PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

set(routines
  depthwise.cpp
  depthwise_sliding.cpp
  dot.cpp
  gather.cpp
  multiply.cpp
  pool.cpp
  sum_terms.cpp
  table.cpp
  transforms.cpp)
add_instruction_set(baseline "${routines}")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  list(APPEND routines multiply_sparse.cpp)
  add_instruction_set(avx2 "${routines}" -mavx2 -mfma -mbmi)
  add_instruction_set(avx512 "${routines}" -mavx512f -mfma -mbmi)
  add_instruction_set(avx512_bf16 "bf16.cpp;multiply.cpp" -mavx512f -mavx512bf16 -mfma -DDOPPIO_BF16)
  add_instruction_set(amx amx.cpp -mavx512f -mavx512bf16 -mamx-tile -mamx-bf16)
endif()
