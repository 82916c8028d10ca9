cmake_minimum_required(VERSION 3.25)
project(kvtier VERSION 0.1.0 LANGUAGES CXX)

option(KVTIER_BUILD_CLI "Build the kvtier command" ON)
option(KVTIER_BUILD_PYTHON "Build the Python modules" OFF)
option(KVTIER_BUILD_TESTS "Build the C++ tests" OFF)
option(KVTIER_WERROR "Treat warnings as errors" "$ENV{KVTIER_WERROR}")
set(KVTIER_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    $<$<BOOL:${KVTIER_WERROR}>:-Werror>)
if(KVTIER_SANITIZE)
  add_compile_options(-fsanitize=${KVTIER_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${KVTIER_SANITIZE})
endif()

# Relative paths let builds at the same depth below any copy of the source tree share objects.
if(CMAKE_CXX_COMPILER_LAUNCHER MATCHES "ccache$")
  list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}")
endif()

include(cmake/dependencies.cmake)
include(cmake/unity.cmake)

# The command, the Python modules and the tests link the library statically, internals included.
file(GLOB library_sources CONFIGURE_DEPENDS
     src/api/*.cc src/base/*.cc src/block/*.cc src/config/*.cc src/device/*.cc src/gpu/*.cc
     src/host/*.cc src/host/*/*.cc src/net/*.cc
     src/object/*.cc src/object/*/*.cc src/policy/*.cc src/pool/*.cc src/telemetry/*.cc
     src/tier/*.cc src/tier/*/*.cc)
add_library(kvtier_objects OBJECT ${library_sources})
kvtier_unify_folders(kvtier_objects)
target_include_directories(kvtier_objects PUBLIC include src)
target_compile_definitions(kvtier_objects PRIVATE KVTIER_VERSION="${PROJECT_VERSION}")
target_link_libraries(kvtier_objects
  PUBLIC tl::expected fmt::fmt Threads::Threads PkgConfig::isal PkgConfig::numa PkgConfig::sqlite
         PkgConfig::sodium PkgConfig::ssl PkgConfig::uring PkgConfig::yaml PkgConfig::zstd spdlog::spdlog)
include(cmake/s3.cmake)
target_link_libraries(kvtier_objects PRIVATE nlohmann_json::nlohmann_json)
include(cmake/telemetry.cmake)
include(cmake/gpu.cmake)
add_library(kvtier_static STATIC)
target_link_libraries(kvtier_static PUBLIC kvtier_objects)

if(KVTIER_BUILD_CLI OR KVTIER_BUILD_TESTS)
  add_subdirectory(src/cluster)
endif()
if(KVTIER_BUILD_CLI)
  add_subdirectory(src/trace)
  add_subdirectory(src/cli)
endif()
if(KVTIER_BUILD_PYTHON)
  add_subdirectory(src/bindings)
endif()
if(KVTIER_BUILD_CLI)
  add_subdirectory(src/spdk)
endif()
if(KVTIER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_executable(kvtier_bench_codec EXCLUDE_FROM_ALL benchmarks/bench_codec.cc)
  target_link_libraries(kvtier_bench_codec PRIVATE kvtier_static)
  add_executable(kvtier_bench_master EXCLUDE_FROM_ALL benchmarks/bench_master.cc)
  target_link_libraries(kvtier_bench_master PRIVATE kvtier_rpc)
  add_executable(kvtier_delay_relay EXCLUDE_FROM_ALL benchmarks/delay_relay.cc)
endif()
include(cmake/install.cmake)
