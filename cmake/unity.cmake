# Most of a file's compile time goes on its headers, so the files of one folder are compiled as one.
# Their private names must therefore differ; a test file can take a namespace of its own instead.
option(CMAKE_UNITY_BUILD "Compile the files of each folder together" ON)
# Relative paths let ccache serve other copies of the source tree.
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

function(kvtier_unify_folders target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
