find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cc net/*.cc support/*.cc)
list(FILTER test_sources EXCLUDE REGEX "/tests/gpu/[^/]*$")
add_executable(kvtier_tests ${test_sources})
kvtier_unify_folders(kvtier_tests)
target_include_directories(kvtier_tests PRIVATE .)
target_compile_definitions(kvtier_tests PRIVATE KVTIER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(kvtier_tests PRIVATE kvtier_cluster kvtier_static GTest::gmock GTest::gtest_main rapidcheck)
# Optimising the tests themselves would double the build, and gain nothing.
target_compile_options(kvtier_tests PRIVATE -O0)
gtest_discover_tests(kvtier_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)

add_library(device_suite OBJECT device/device_suite.cc)
target_include_directories(device_suite PUBLIC .)
target_compile_options(device_suite PUBLIC -O0)
target_link_libraries(device_suite PUBLIC kvtier_static GTest::gtest_main)
target_link_libraries(kvtier_tests PRIVATE device_suite)
add_executable(kvtier_nvme_tests EXCLUDE_FROM_ALL guest/nvme_devices.cc)
target_link_libraries(kvtier_nvme_tests PRIVATE device_suite)

add_subdirectory(fuzz)
add_subdirectory(gpu)
