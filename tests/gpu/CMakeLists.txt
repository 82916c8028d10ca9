# The stand-in for the driver. See double/double.h.
add_library(cuda_double SHARED double/machine.cc double/memory.cc double/streams.cc double/warp.cc)
# Following each table look-up would make the tests several times slower.
set_source_files_properties(double/warp.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda-double)
target_include_directories(cuda_double PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_compile_options(cuda_double PRIVATE -O2)
target_link_libraries(cuda_double PRIVATE Threads::Threads)

# Tests named *_double_test.cc need the stand-in. The others run on it and on hardware alike.
file(GLOB double_tests CONFIGURE_DEPENDS *_double_test.cc)
file(GLOB common_tests CONFIGURE_DEPENDS *.cc ../support/rig.cc ../support/faulty_device.cc
     ../support/faulty_store.cc)
list(REMOVE_ITEM common_tests "" ${double_tests})
add_library(gpu_test_objects OBJECT ${common_tests})
kvtier_unify_folders(gpu_test_objects)
target_include_directories(gpu_test_objects PUBLIC ..)
target_compile_options(gpu_test_objects PUBLIC -O0)
target_link_libraries(gpu_test_objects PUBLIC kvtier_static GTest::gmock GTest::gtest_main cuda_double)

add_executable(kvtier_gpu_tests ${double_tests})
target_link_libraries(kvtier_gpu_tests PRIVATE gpu_test_objects)
# This kind of search path comes before LD_LIBRARY_PATH, which may lead to a real driver.
target_link_options(kvtier_gpu_tests PRIVATE LINKER:--disable-new-dtags)
add_dependencies(kvtier_tests kvtier_gpu_tests)
if(KVTIER_GPU AND KVTIER_CLANG)
  gtest_discover_tests(kvtier_gpu_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endif()

# With no search path, this one finds the machine's own driver.
add_executable(kvtier_gpu_hardware_tests EXCLUDE_FROM_ALL)
target_link_libraries(kvtier_gpu_hardware_tests PRIVATE gpu_test_objects)
set_target_properties(kvtier_gpu_hardware_tests PROPERTIES SKIP_BUILD_RPATH ON)
