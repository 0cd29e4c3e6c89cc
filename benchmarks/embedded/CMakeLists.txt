# One timing program, linked in both ways from the same objects. modularity.py builds it.
cmake_minimum_required(VERSION 3.20)
project(embedded LANGUAGES C)

add_subdirectory(../../core/native core)
add_subdirectory(../../plugins/xnnpack/native xnnpack)

add_executable(time_dynamic time_calls.c)
target_link_libraries(time_dynamic PRIVATE hotshoe::hotshoe)
target_compile_definitions(time_dynamic PRIVATE PLUGIN="$<TARGET_FILE:hotshoe_xnnpack>")
set_target_properties(hotshoe_xnnpack PROPERTIES INSTALL_RPATH "${HOTSHOE_XNNPACK_VENDOR}")

add_executable(time_static time_calls.c)
target_link_libraries(time_static PRIVATE hotshoe::static hotshoe_xnnpack_static)
