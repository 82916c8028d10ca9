# The protocol fuzzer, for a build with AddressSanitizer. clang-14 cannot compile the library, so
# GCC instruments it, and libFuzzer's runtime comes from clang.
file(GLOB fuzzer_runtime /usr/lib/llvm-14/lib/clang/*/lib/linux/libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a)
if(NOT fuzzer_runtime)
  message(STATUS "kvtier: no fuzzer, which needs the package libclang-rt-14-dev")
  return()
endif()

# Only the code that reads messages is built again. The linker takes the rest from the library.
set(host ${PROJECT_SOURCE_DIR}/src/host)
file(GLOB traced_sources CONFIGURE_DEPENDS ${host}/server/conversation*.cc
     ${host}/client/attachment*.cc ${host}/client/buffered.cc ${host}/protocol/channel.cc
     ${PROJECT_SOURCE_DIR}/src/tier/tier_port.cc)
set_source_files_properties(${traced_sources} PROPERTIES
                            COMPILE_OPTIONS -fsanitize-coverage=trace-pc,trace-cmp)

add_executable(kvtier_fuzz EXCLUDE_FROM_ALL ${traced_sources} client_side.cc driver.cc owner_side.cc)
target_include_directories(kvtier_fuzz PRIVATE ..)
target_link_libraries(kvtier_fuzz PRIVATE kvtier_static ${fuzzer_runtime})
target_link_options(kvtier_fuzz PRIVATE LINKER:--wrap=__sanitizer_cov_trace_pc)
