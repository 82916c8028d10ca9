# The shared library, the command and the CMake package. src/bindings installs the wheel's files.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(kvtier SHARED)
add_library(kvtier::kvtier ALIAS kvtier)
target_link_libraries(kvtier PUBLIC tl::expected PRIVATE kvtier_objects)
target_include_directories(kvtier PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(kvtier PUBLIC cxx_std_20)
# Before 1.0, any minor release may change the ABI.
set_target_properties(kvtier PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

install(TARGETS kvtier EXPORT kvtier-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/kvtier TYPE INCLUDE)
if(KVTIER_BUILD_CLI)
  install(TARGETS kvtier_cli)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kvtier)
write_basic_package_version_file(kvtier-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT kvtier-targets NAMESPACE kvtier:: DESTINATION ${package_dir})
install(FILES cmake/kvtier-config.cmake ${PROJECT_BINARY_DIR}/kvtier-config-version.cmake
        DESTINATION ${package_dir})
