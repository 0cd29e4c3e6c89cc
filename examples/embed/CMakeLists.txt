# docs/embedding.md says how to build and run this.
cmake_minimum_required(VERSION 3.20)
project(run_bundle LANGUAGES C)

option(LINK_STATICALLY "Link the runtime into the program" OFF)
set(LINKED_PLUGINS "" CACHE STRING "Plugins to link into the program, such as jit;vulkan")

find_package(hotshoe 0.1 REQUIRED)

add_executable(run_bundle main.c plugins.c tensors.c)
target_compile_features(run_bundle PRIVATE c_std_11)
if(LINK_STATICALLY)
  target_link_libraries(run_bundle PRIVATE hotshoe::static)
else()
  target_link_libraries(run_bundle PRIVATE hotshoe::hotshoe)
endif()

foreach(name ${LINKED_PLUGINS})
  add_subdirectory(../../plugins/${name}/native ${name} EXCLUDE_FROM_ALL)
  target_link_libraries(run_bundle PRIVATE hotshoe_${name}_static)
  string(TOUPPER ${name} macro)
  target_compile_definitions(run_bundle PRIVATE LINKS_${macro})
endforeach()
