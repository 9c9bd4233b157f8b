cmake_minimum_required(VERSION 3.22)

file(STRINGS api/include/seedbed.h version REGEX "define SB_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(seedbed VERSION ${version} LANGUAGES C
    DESCRIPTION "Initial weights for neural networks, as a pure function of a seed")

option(SEEDBED_COMMAND "Build the command and its daemon, beside the library" ON)
option(SEEDBED_TESTS "Build the tests" OFF)
option(SEEDBED_WERROR "Make warnings errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(
    -ffp-contract=off # a fused multiply-add that the stream does not call for changes its bits
    -fno-math-errno
    -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla
    -Wstrict-prototypes -Wmissing-prototypes $<$<BOOL:${SEEDBED_WERROR}>:-Werror>)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# Each folder sees the headers of only those that it links: cli -> server -> api -> engine.
add_subdirectory(engine)
add_subdirectory(api)
if(SEEDBED_COMMAND)
    add_subdirectory(server)
    add_subdirectory(cli)
endif()
if(NOT SKBUILD) # a wheel has its own rule, in api
    add_subdirectory(deploy)
endif()
if(SEEDBED_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
