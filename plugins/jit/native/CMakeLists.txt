cmake_minimum_required(VERSION 3.20)
project(hotshoe_jit LANGUAGES C)

find_path(HOTSHOE_NATIVE cmake/Defaults.cmake
  PATHS "${CMAKE_CURRENT_SOURCE_DIR}/../sdk" "${CMAKE_CURRENT_SOURCE_DIR}/../../../core/native"
  NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH REQUIRED DOC "The folder with Hotshoe's include/ and cmake/")
include("${HOTSHOE_NATIVE}/cmake/Defaults.cmake")

add_library(hotshoe_jit SHARED
  attention.c backend.c blob.c dense.c epilogue.c grids.c layer.c matmul.c reductions.c separable.c
  splitting.c step.c winograd.c)
target_include_directories(hotshoe_jit PRIVATE "${HOTSHOE_NATIVE}/include" ../hotshoe_jit/kernels)

install(TARGETS hotshoe_jit LIBRARY DESTINATION hotshoe_jit)
