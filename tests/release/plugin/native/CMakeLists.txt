cmake_minimum_required(VERSION 3.20)
project(hotshoe_released LANGUAGES C)

add_library(hotshoe_released MODULE backend.c)
target_include_directories(hotshoe_released PRIVATE include)
target_compile_options(hotshoe_released PRIVATE -Wall -Wextra)
# Only hotshoe_plugin_entry is exported. Libraries that are packed beside this one are found there.
set_target_properties(hotshoe_released PROPERTIES
  C_STANDARD 11 C_VISIBILITY_PRESET hidden SUFFIX .so INSTALL_RPATH "$ORIGIN")
install(TARGETS hotshoe_released LIBRARY DESTINATION hotshoe_released)
