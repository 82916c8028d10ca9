find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# `kvtier bench` and what it needs, so that the Python package can run the same harness.
file(GLOB bench_sources CONFIGURE_DEPENDS *.cc bench/*.cc)
add_library(kvtier_bench STATIC ${bench_sources})
kvtier_unify_folders(kvtier_bench)
target_link_libraries(kvtier_bench
  PUBLIC kvtier_static
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

file(GLOB admin_sources CONFIGURE_DEPENDS ../admin/*.cc)
add_library(kvtier_admin STATIC ${admin_sources})
kvtier_unify_folders(kvtier_admin)
target_link_libraries(kvtier_admin PRIVATE kvtier_static kvtier_rpc PkgConfig::blkid nlohmann_json::nlohmann_json)

file(GLOB command_sources CONFIGURE_DEPENDS commands/*.cc)
add_executable(kvtier_cli ${command_sources})
target_link_libraries(kvtier_cli PRIVATE kvtier_bench kvtier_rpc CLI11::CLI11 nlohmann_json::nlohmann_json)
target_link_libraries(kvtier_cli PRIVATE kvtier_trace)
target_link_libraries(kvtier_cli PRIVATE kvtier_admin)
set_target_properties(kvtier_cli PROPERTIES OUTPUT_NAME kvtier)
