cmake_minimum_required(VERSION 3.20)
project(hotshoe_yourname LANGUAGES C)

add_library(hotshoe_yourname MODULE backend.c)
target_include_directories(hotshoe_yourname PRIVATE include)
target_compile_options(hotshoe_yourname PRIVATE -Wall -Wextra)
# Only hotshoe_plugin_entry is exported. Libraries that are packed beside this one are found there.
set_target_properties(hotshoe_yourname PROPERTIES
  C_STANDARD 11 C_VISIBILITY_PRESET hidden SUFFIX .so INSTALL_RPATH "$ORIGIN")
install(TARGETS hotshoe_yourname LIBRARY DESTINATION hotshoe_yourname)
