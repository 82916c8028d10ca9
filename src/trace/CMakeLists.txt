file(GLOB trace_sources CONFIGURE_DEPENDS *.cc)
add_library(kvtier_trace STATIC ${trace_sources})
kvtier_unify_folders(kvtier_trace)
target_link_libraries(kvtier_trace
  PUBLIC kvtier_static
  PRIVATE PkgConfig::archive nlohmann_json::nlohmann_json)
