cmake_minimum_required(VERSION 3.20)
project(hotshoe_xnnpack LANGUAGES C)

set(HOTSHOE_NATIVE "${CMAKE_CURRENT_SOURCE_DIR}/../../../core/native"
    CACHE PATH "The folder with Hotshoe's include/ and cmake/")
include("${HOTSHOE_NATIVE}/cmake/Defaults.cmake")
find_package(Python REQUIRED COMPONENTS Interpreter)

set(vendor "${CMAKE_CURRENT_BINARY_DIR}/vendor")
set(vendor_libraries xnnpack threadpool support)
list(TRANSFORM vendor_libraries PREPEND "${vendor}/libhotshoe_vendor_")
list(TRANSFORM vendor_libraries APPEND ".so")
add_custom_command(OUTPUT ${vendor_libraries}
  COMMAND Python::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/obtain_xnnpack.py" "${vendor}"
          "${CMAKE_SYSTEM_PROCESSOR}"
  DEPENDS obtain_xnnpack.py
  VERBATIM)
add_custom_target(vendor DEPENDS ${vendor_libraries})

add_library(hotshoe_xnnpack SHARED backend.c session.c subgraph.c values.c weights.c)
add_dependencies(hotshoe_xnnpack vendor)
target_include_directories(hotshoe_xnnpack PRIVATE "${HOTSHOE_NATIVE}/include")
target_link_libraries(hotshoe_xnnpack PRIVATE ${vendor_libraries})
set_target_properties(hotshoe_xnnpack PROPERTIES INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS hotshoe_xnnpack LIBRARY DESTINATION hotshoe_xnnpack)
install(PROGRAMS ${vendor_libraries} DESTINATION hotshoe_xnnpack)
install(FILES "${vendor}/LICENSE.executorch" DESTINATION hotshoe_xnnpack)
