# The logic of the node and of the master. It needs no gRPC, so the C++ tests can use it.
file(GLOB cluster_sources CONFIGURE_DEPENDS master/*.cc node/*.cc)
# UCX is loaded at run time, so only its headers are needed here.
find_path(KVTIER_UCX_INCLUDE_DIR ucp/api/ucp.h)
if(KVTIER_UCX_INCLUDE_DIR)
  file(GLOB rdma_sources CONFIGURE_DEPENDS rdma/*.cc)
else()
  message(STATUS "kvtier: building without RDMA, which needs the package libucx-dev")
  configure_file(rdma/absent.cc.in no_ucx.cc @ONLY)
  set(rdma_sources rdma/rdma.cc ${CMAKE_CURRENT_BINARY_DIR}/no_ucx.cc)
endif()
add_library(kvtier_cluster STATIC EXCLUDE_FROM_ALL ${cluster_sources} ${rdma_sources})
kvtier_unify_folders(kvtier_cluster)
target_link_libraries(kvtier_cluster PUBLIC kvtier_static PRIVATE nlohmann_json::nlohmann_json)
if(KVTIER_UCX_INCLUDE_DIR)
  target_include_directories(kvtier_cluster SYSTEM PRIVATE ${KVTIER_UCX_INCLUDE_DIR})
endif()

# DialMasters() and MasterServer. Only the `kvtier` program links this: a second gRPC in an engine's
# process can crash it.
add_library(kvtier_rpc STATIC EXCLUDE_FROM_ALL listing.cc master_site.cc)
target_link_libraries(kvtier_rpc PUBLIC kvtier_cluster PRIVATE nlohmann_json::nlohmann_json)

set(missing_packages "")
kvtier_find_pkg_config(grpc grpc++ libgrpc++-dev)
kvtier_find_pkg_config(hiredis hiredis libhiredis-dev)
kvtier_find_pkg_config(protobuf protobuf-lite libprotobuf-dev)
find_program(KVTIER_PROTOC protoc)
if(NOT KVTIER_PROTOC)
  list(APPEND missing_packages protobuf-compiler)
endif()

set(proto_root ${PROJECT_SOURCE_DIR}/proto)
install(DIRECTORY ${proto_root} DESTINATION share/kvtier)
install(DIRECTORY ${proto_root} DESTINATION kvtier COMPONENT python EXCLUDE_FROM_ALL)

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(STATUS "kvtier: building without the cluster, which needs the packages ${missing_packages}")
  configure_file(absent.cc.in absent.cc @ONLY)
  target_sources(kvtier_rpc PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/absent.cc)
  return()
endif()

# Only the messages are generated, and without reflection. Calls go through gRPC's generic API,
# which compiles in a fraction of the time that generated stubs take.
set(protos kvtier/cluster/v1/master.proto kvtier/cluster/v1/router.proto)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(descriptors ${CMAKE_CURRENT_BINARY_DIR}/descriptors.binpb)
list(TRANSFORM protos PREPEND ${proto_root}/ OUTPUT_VARIABLE proto_files)
list(TRANSFORM protos REPLACE "(.+)\\.proto" "${generated}/\\1.pb.cc" OUTPUT_VARIABLE message_sources)
list(TRANSFORM message_sources REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE message_headers)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${message_sources} ${message_headers} ${descriptors}
  COMMAND ${KVTIER_PROTOC} -I${proto_root} --cpp_out=lite:${generated}
          --descriptor_set_out=${descriptors} ${protos}
  DEPENDS ${proto_files}
  VERBATIM)
install(FILES ${descriptors} DESTINATION kvtier/proto COMPONENT python EXCLUDE_FROM_ALL)

file(GLOB rpc_sources CONFIGURE_DEPENDS rpc/*.cc master/redis/*.cc)
target_sources(kvtier_rpc PRIVATE ${rpc_sources} ${message_sources})
set_source_files_properties(${message_sources} PROPERTIES COMPILE_OPTIONS "-w;-O1")
kvtier_unify_folders(kvtier_rpc)
target_include_directories(kvtier_rpc SYSTEM PRIVATE ${generated})
target_link_libraries(kvtier_rpc PRIVATE PkgConfig::grpc PkgConfig::hiredis PkgConfig::protobuf)
