add_library(devices STATIC portability/cuda/devices.c)
target_link_libraries(devices PUBLIC checks engine)

build_suite(portability/cuda device_boxes devices)
build_suite(portability/cuda device_views devices random_views)
add_executable(test_device_frozen core/api/test_frozen.c portability/cuda/frozen_on_device.c)
target_link_libraries(test_device_frozen PRIVATE devices support
    -Wl,--wrap=sb_file_stream,--wrap=kernel_is_missing)
target_compile_definitions(test_device_frozen PRIVATE FROZEN="tests/data/frozen.json")

# Without the kernel, a driver or a card, these say which is missing, and are skipped.
foreach(suite boxes views frozen)
    add_test(NAME cuda/gpu-${suite} COMMAND test_device_${suite}
        WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(cuda/gpu-${suite} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900)
endforeach()

if(NOT TARGET cuda_driver)
    return()
endif()

# It has a folder of its own, so that nothing finds it by chance. Unoptimised, it takes minutes.
set(mock_folder ${CMAKE_CURRENT_BINARY_DIR}/mock)
add_library(mock_cuda SHARED portability/cuda/mock.c portability/cuda/mock_kernel.c)
set_target_properties(mock_cuda PROPERTIES
    OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${mock_folder})
target_include_directories(mock_cuda SYSTEM PUBLIC ${SEEDBED_CUDA_INCLUDE})
target_compile_options(mock_cuda PRIVATE -O2 -g1 -fno-strict-aliasing)
target_link_libraries(mock_cuda PRIVATE m Threads::Threads)

build_suite(portability/cuda driver devices mock_cuda Threads::Threads)
foreach(suite device_boxes device_views device_frozen driver)
    string(REPLACE device_ "" name cuda/mock-${suite})
    add_test(NAME ${name} COMMAND test_${suite} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${mock_folder} TIMEOUT 900)
endforeach()

add_suite(portability/cuda gpu_code engine)
target_compile_definitions(test_gpu_code PRIVATE PTX="$<TARGET_PROPERTY:cuda_driver,PTX>")

# `./dev gpu-check` adds these to a wheel, where the programs find their BLAS as the library does.
if(SKBUILD)
    set(programs test_device_boxes test_device_frozen test_device_views)
    add_custom_target(gpu_check DEPENDS ${programs} mock_cuda seedbed seedbed-blas)
    install(TARGETS ${programs} DESTINATION seedbed COMPONENT python)
    install(PROGRAMS $<TARGET_FILE:mock_cuda> DESTINATION mock COMPONENT python)
endif()
