# Installs `libraries`, the headers and the CMake package: under a prefix, or into the wheel.
include(CMakePackageConfigHelpers)
if(SKBUILD)
  set(library_folder hotshoe/native)
  set(program_folder hotshoe/native)
  set(header_folder hotshoe/include)
  set(package_folder hotshoe/cmake)
else()
  include(GNUInstallDirs)
  set(library_folder ${CMAKE_INSTALL_LIBDIR})
  set(program_folder ${CMAKE_INSTALL_BINDIR})
  set(header_folder ${CMAKE_INSTALL_INCLUDEDIR})
  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/hotshoe)
endif()

foreach(library ${libraries})
  target_include_directories(${library} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:${header_folder}>")
endforeach()
install(TARGETS ${libraries} EXPORT hotshoe-targets
  LIBRARY DESTINATION ${library_folder}
  ARCHIVE DESTINATION ${library_folder}
  RUNTIME DESTINATION ${program_folder})
install(DIRECTORY include/hotshoe DESTINATION ${header_folder})

# A later release only adds to the headers.
write_basic_package_version_file(hotshoe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT hotshoe-targets NAMESPACE hotshoe:: DESTINATION ${package_folder})
install(FILES cmake/hotshoe-config.cmake cmake/Static.cmake
  "${PROJECT_BINARY_DIR}/hotshoe-config-version.cmake" DESTINATION ${package_folder})
