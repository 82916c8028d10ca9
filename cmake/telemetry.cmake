# The library holds the dashboard's files, so the page loads nothing from elsewhere.
set(page_types html text/html css text/css js text/javascript svg image/svg+xml)
file(GLOB page_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/telemetry/page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
set(page_entries "")
foreach(page_file IN LISTS page_files)
  cmake_path(GET page_file FILENAME page_name)
  string(REGEX MATCH "[a-z]+$" page_suffix ${page_name})
  string(REGEX MATCH "${page_suffix};([^;]+)" page_type "${page_types}")
  set(page_type ${CMAKE_MATCH_1})
  string(REPLACE index.html "" page_name ${page_name})
  file(READ ${page_file} page_text)
  string(APPEND page_entries
         "{\"/${page_name}\", \"${page_type}; charset=utf-8\", R\"page(${page_text})page\"},\n")
endforeach()
file(CONFIGURE OUTPUT page/page.cc @ONLY CONTENT [[
#include "telemetry/page.h"
std::span<const kvtier::telemetry::PageFile> kvtier::telemetry::PageFiles() {
  static constexpr PageFile kFiles[] = {@page_entries@};
  return kFiles;
}
]])
target_sources(kvtier_objects PRIVATE ${PROJECT_BINARY_DIR}/page/page.cc)
target_link_libraries(kvtier_objects PUBLIC PkgConfig::prometheus http_parser)
