cmake_minimum_required(VERSION 3.20)
project(hotshoe LANGUAGES C)

include(cmake/Defaults.cmake)
find_package(Threads REQUIRED)
include_directories(include)

# Integers wrap, as NumPy's do. The other flags let loops vectorize and change no result, but for
# fused multiply-adds and the sums that a `#pragma omp simd` marks.
set(kernel_flags -fwrapv -fno-math-errno -fno-trapping-math -ffp-contract=fast -fopenmp-simd)

add_library(hotshoe SHARED
  runtime/cpu.c runtime/host.c runtime/library.c runtime/memory.c runtime/options.c runtime/plan.c
  runtime/plan_format.c runtime/pool.c runtime/session.c runtime/weights.c
  portable/backend.c portable/dispatch.c portable/indexing.c portable/movement.c portable/rules.c
  portable/rules_elementwise.c portable/rules_layers.c portable/rules_movement.c portable/walk.c)
set_target_properties(hotshoe PROPERTIES SUFFIX .so)
target_link_libraries(hotshoe PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})

function(add_instruction_set name)
  add_library(kernels_${name} OBJECT
    portable/attention.c portable/cast.c portable/convolution.c portable/elementwise.c
    portable/gemm.c portable/matmul.c portable/pooling.c portable/quantized.c
    portable/quantized_layers.c portable/reduction.c)
  target_compile_definitions(kernels_${name} PRIVATE PORTABLE_ISA=${name})
  target_compile_options(kernels_${name} PRIVATE ${kernel_flags} ${ARGN})
  target_link_libraries(hotshoe PRIVATE kernels_${name})
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mprefer-vector-width=512)
  target_compile_definitions(hotshoe PRIVATE PORTABLE_HAS_X86_SETS)
endif()

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_custom_command(OUTPUT _ffi.py
    COMMAND Python::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/generate_ffi.py" _ffi.py
    DEPENDS generate_ffi.py include/hotshoe/backend.h runtime/api.h
    VERBATIM)
  add_custom_target(ffi ALL DEPENDS _ffi.py)
  install(TARGETS hotshoe LIBRARY DESTINATION hotshoe/native)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/_ffi.py" DESTINATION hotshoe/native)
  install(DIRECTORY include DESTINATION hotshoe)
endif()
