find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# Everything but main(), so that the Python package can run the same harness.
file(GLOB bench_sources CONFIGURE_DEPENDS bench/*.cc)
add_library(kvtier_bench STATIC command.cc engine_config.cc serve.cc ${bench_sources})
kvtier_unify_folders(kvtier_bench)
target_link_libraries(kvtier_bench
  PUBLIC kvtier_static
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(kvtier_cli main.cc)
target_link_libraries(kvtier_cli PRIVATE kvtier_bench)
set_target_properties(kvtier_cli PROPERTIES OUTPUT_NAME kvtier)
