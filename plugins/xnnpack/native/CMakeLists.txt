cmake_minimum_required(VERSION 3.20)
project(hotshoe_xnnpack LANGUAGES C)

find_path(HOTSHOE_NATIVE cmake/Defaults.cmake
  PATHS "${CMAKE_CURRENT_SOURCE_DIR}/../sdk" "${CMAKE_CURRENT_SOURCE_DIR}/../../../core/native"
  NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH REQUIRED DOC "The folder with Hotshoe's include/ and cmake/")
include("${HOTSHOE_NATIVE}/cmake/Defaults.cmake")
include("${HOTSHOE_NATIVE}/cmake/Static.cmake")

set(HOTSHOE_XNNPACK_VENDOR "" CACHE PATH
    "A folder that has XNNPACK's libraries already, such as that of the installed plugin")
set(vendor "${CMAKE_CURRENT_BINARY_DIR}/vendor")
if(HOTSHOE_XNNPACK_VENDOR)
  set(vendor "${HOTSHOE_XNNPACK_VENDOR}")
endif()
set(vendor_libraries xnnpack threadpool support)
list(TRANSFORM vendor_libraries PREPEND "${vendor}/libhotshoe_vendor_")
list(TRANSFORM vendor_libraries APPEND ".so")
set(overrides "${vendor}/libhotshoe_vendor_overrides.so")

set(objects hotshoe_xnnpack_objects)
add_library(${objects} OBJECT
  backend.c libm.c rewrites.c rules.c session.c subgraph.c values.c weights.c)
target_include_directories(${objects} PRIVATE "${HOTSHOE_NATIVE}/include")
target_link_libraries(${objects} PUBLIC ${vendor_libraries} ${overrides} m)

if(NOT HOTSHOE_XNNPACK_VENDOR)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_custom_command(OUTPUT ${vendor_libraries}
    COMMAND Python::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/obtain_xnnpack.py" "${vendor}"
            "${CMAKE_SYSTEM_PROCESSOR}"
    DEPENDS obtain_xnnpack.py
    VERBATIM)
  add_custom_target(vendor DEPENDS ${vendor_libraries})
  add_library(hotshoe_vendor_overrides SHARED overrides.c)
  target_link_libraries(hotshoe_vendor_overrides PRIVATE "${vendor}/libhotshoe_vendor_threadpool.so")
  set_target_properties(hotshoe_vendor_overrides PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${vendor}"
    INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)
  target_link_options(hotshoe_vendor_overrides PRIVATE LINKER:--no-undefined)
  add_dependencies(hotshoe_vendor_overrides vendor)
  add_dependencies(${objects} hotshoe_vendor_overrides)
endif()

hotshoe_add_static_plugin(xnnpack ${objects})
add_library(hotshoe_xnnpack SHARED)
target_link_libraries(hotshoe_xnnpack PRIVATE ${objects})
set_target_properties(hotshoe_xnnpack PROPERTIES INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS hotshoe_xnnpack LIBRARY DESTINATION hotshoe_xnnpack)
install(PROGRAMS ${vendor_libraries} ${overrides} DESTINATION hotshoe_xnnpack)
install(FILES "${vendor}/LICENSE.executorch" DESTINATION hotshoe_xnnpack)
