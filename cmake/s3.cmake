# The library holds the script that asks botocore for credentials, so it needs no Python package
# of its own and does not load one.
set(s3_script_file ${PROJECT_SOURCE_DIR}/src/object/s3/resolve.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${s3_script_file})
file(READ ${s3_script_file} s3_script)
file(CONFIGURE OUTPUT s3/resolve_script.cc @ONLY CONTENT
     "namespace kvtier::s3 {\nextern const char kResolveScript[] = R\"py(@s3_script@)py\";\n}\n")
target_sources(kvtier_objects PRIVATE ${PROJECT_BINARY_DIR}/s3/resolve_script.cc)
target_link_libraries(kvtier_objects PUBLIC PkgConfig::curl PkgConfig::pugixml)
