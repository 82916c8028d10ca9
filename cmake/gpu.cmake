# The GPU component. clang compiles the kernel to PTX, with no CUDA toolkit, and the library holds
# that text for the driver to compile. Without clang the text is empty, and GPU memory is refused.
option(KVTIER_GPU "Build the GPU kernel, if clang is found" ON)

function(kvtier_check_clang result candidate)
  execute_process(COMMAND ${candidate} -print-targets OUTPUT_VARIABLE targets ERROR_QUIET)
  if(NOT targets MATCHES nvptx64)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

if(KVTIER_GPU)
  find_program(KVTIER_CLANG NAMES clang-14 clang clang-15 clang-16 clang-17 clang-18 clang-19 clang-20
               VALIDATOR kvtier_check_clang)
endif()

set(gpu_dir ${PROJECT_BINARY_DIR}/gpu)
set(gpu_before "namespace kvtier {\nextern const char kKernelPtx[] = R\"ptx(")
set(gpu_after ")ptx\";\n}\n")
if(KVTIER_GPU AND KVTIER_CLANG)
  set(gpu_kernel_source ${gpu_dir}/kernel_ptx.cc)
  file(CONFIGURE OUTPUT ${gpu_dir}/before CONTENT "${gpu_before}")
  file(CONFIGURE OUTPUT ${gpu_dir}/after CONTENT "${gpu_after}")
  # The path holds no toolkit, so an installed one cannot change the result.
  add_custom_command(OUTPUT ${gpu_kernel_source}
    COMMAND ${KVTIER_CLANG} -x cuda -std=c++20 -O3 -Wall --cuda-device-only -nocudainc -nocudalib
            --cuda-path=${gpu_dir} --cuda-gpu-arch=sm_60 -Xclang -target-feature -Xclang +ptx63
            -I ${PROJECT_SOURCE_DIR}/src -S ${PROJECT_SOURCE_DIR}/src/gpu/kernel.cu -o kernel.ptx
    COMMAND ${CMAKE_COMMAND} -E cat before kernel.ptx after > ${gpu_kernel_source}
    DEPENDS ${PROJECT_SOURCE_DIR}/src/gpu/kernel.cu ${PROJECT_SOURCE_DIR}/src/gpu/kernel.h
    WORKING_DIRECTORY ${gpu_dir}
    VERBATIM)
else()
  message(STATUS "kvtier: building without GPU support, which needs the package clang-14")
  set(gpu_kernel_source ${gpu_dir}/no_kernel.cc)
  file(CONFIGURE OUTPUT ${gpu_kernel_source} CONTENT "${gpu_before}${gpu_after}")
endif()
target_sources(kvtier_objects PRIVATE ${gpu_kernel_source})
target_link_libraries(kvtier_objects PUBLIC ${CMAKE_DL_LIBS})
