# The protocol fuzzer, for a build with AddressSanitizer. clang-14 cannot compile the library, so
# GCC instruments it, and libFuzzer's runtime comes from clang.
file(GLOB fuzzer_runtime /usr/lib/llvm-14/lib/clang/*/lib/linux/libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a)
if(NOT fuzzer_runtime)
  message(STATUS "kvtier: no fuzzer, which needs the package libclang-rt-14-dev")
  return()
endif()

# Only the code that reads messages is built again. The linker takes the rest from the library, so
# no object there may hold some of each.
file(GLOB host_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/host/*/*.cc
     ${PROJECT_SOURCE_DIR}/src/net/*.cc)
set(port_source ${PROJECT_SOURCE_DIR}/src/tier/tier_port.cc)
if(KVTIER_SANITIZE)
  set_source_files_properties(${port_source} TARGET_DIRECTORY kvtier_objects
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
add_library(traced_objects OBJECT EXCLUDE_FROM_ALL ${host_sources} ${port_source})
kvtier_unify_folders(traced_objects)
target_compile_options(traced_objects PRIVATE -fsanitize-coverage=trace-pc,trace-cmp)
target_link_libraries(traced_objects PUBLIC kvtier_static)

add_executable(kvtier_fuzz EXCLUDE_FROM_ALL client_side.cc driver.cc owner_side.cc peer_side.cc)
target_include_directories(kvtier_fuzz PRIVATE ..)
target_link_libraries(kvtier_fuzz PRIVATE traced_objects ${fuzzer_runtime})
target_link_options(kvtier_fuzz PRIVATE LINKER:--wrap=__sanitizer_cov_trace_pc)
