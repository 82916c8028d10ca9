# A module that the `kvtier` command loads when a config asks for SPDK. Nothing else links SPDK.
pkg_check_modules(spdk QUIET spdk_event_bdev spdk_env_dpdk)
pkg_check_modules(spdk_system QUIET spdk_syslibs)
if(NOT spdk_FOUND OR NOT spdk_system_FOUND)
  message(STATUS "pkg-config does not find SPDK, so `kvtier serve` will not have it")
  return()
endif()

add_library(kvtier_spdk MODULE bdev_device.cc reactor.cc runtime.cc)
kvtier_unify_folders(kvtier_spdk)
target_include_directories(kvtier_spdk PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(kvtier_spdk SYSTEM PRIVATE ${spdk_INCLUDE_DIRS})
# SPDK's parts register themselves in constructors, which nothing refers to.
list(REMOVE_DUPLICATES spdk_LINK_LIBRARIES)
target_link_libraries(kvtier_spdk PRIVATE
  -Wl,--push-state,--whole-archive,--no-as-needed ${spdk_LINK_LIBRARIES} -Wl,--pop-state
  ${spdk_system_STATIC_LDFLAGS} tl::expected fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
target_link_options(kvtier_spdk PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic)
# The command looks beside itself, and then where it would be installed.
set_target_properties(kvtier_spdk PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
                      LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:kvtier_cli>)
install(TARGETS kvtier_spdk LIBRARY DESTINATION libexec/kvtier)
if(KVTIER_BUILD_PYTHON)
  add_dependencies(kvtier_python kvtier_spdk)
  install(TARGETS kvtier_spdk LIBRARY DESTINATION kvtier/bin COMPONENT python EXCLUDE_FROM_ALL)
endif()
