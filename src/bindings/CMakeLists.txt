find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# Everything that goes into the wheel.
add_custom_target(kvtier_python)

function(kvtier_add_module name library)
  # NOMINSIZE: argument conversion is on the hot path.
  nanobind_add_module(${name} NOMINSIZE PROTECT_STACK NB_SUPPRESS_WARNINGS NB_DOMAIN kvtier ${ARGN})
  target_link_libraries(${name} PRIVATE ${library})
  # Hidden visibility alone would still export the public API and the standard library's templates,
  # to clash with the engine's own libraries.
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${name}.map")
  file(CONFIGURE OUTPUT "${script}" CONTENT "{ global: PyInit_${name}; local: *; };\n")
  target_link_options(${name} PRIVATE "LINKER:--version-script=${script}")
  add_dependencies(kvtier_python ${name})
  install(TARGETS ${name} LIBRARY DESTINATION kvtier COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

file(GLOB native_sources CONFIGURE_DEPENDS *.cc)
list(FILTER native_sources EXCLUDE REGEX "/bench_module\\.cc$")
kvtier_add_module(_native kvtier_static ${native_sources})

if(KVTIER_BUILD_CLI)
  kvtier_add_module(_bench kvtier_bench bench_module.cc)
  add_dependencies(kvtier_python kvtier_cli)
  install(TARGETS kvtier_cli RUNTIME DESTINATION kvtier/bin COMPONENT python EXCLUDE_FROM_ALL)
endif()

# nanobind's own sources are compiled here, and their warnings are not ours to fix.
get_directory_property(nanobind_runtime BUILDSYSTEM_TARGETS)
list(FILTER nanobind_runtime INCLUDE REGEX "^nanobind")
target_compile_options(${nanobind_runtime} PRIVATE -w)
