cmake_minimum_required(VERSION 3.22)

file(STRINGS api/include/seedbed.h version REGEX "define SB_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(seedbed VERSION ${version} LANGUAGES C
    DESCRIPTION "Initial weights for neural networks, as a pure function of a seed")

find_package(PkgConfig REQUIRED)
if(SKBUILD) # `pip install` gives the package alone where the command's libraries are missing
    pkg_check_modules(command libmicrohttpd>=0.9.75 fuse3)
else()
    set(command_FOUND ON)
endif()

option(SEEDBED_COMMAND "Build the command and its daemon, beside the library" ${command_FOUND})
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
    -fopenmp-simd # the library takes OpenMP's loop directives, but not its runtime
    -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla
    -Wstrict-prototypes -Wmissing-prototypes $<$<BOOL:${SEEDBED_WERROR}>:-Werror>
    $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>) # a simd loop may stay scalar, as under a sanitizer

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED)

# An include names its folder, so the tree is the one root, beside the public headers.
include_directories(. api/include)

# Adds to a target each C file in the folders that follow it.
function(target_folders target)
    list(TRANSFORM ARGN APPEND /*.c)
    file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
    target_sources(${target} PRIVATE ${sources})
endfunction()

# Each folder uses only those before it. tests/core/test_tree.py holds the subfolders to that too.
add_subdirectory(support)
add_subdirectory(engine)
add_subdirectory(api)
add_subdirectory(probe)

add_library(seedbed_static STATIC)
add_library(seedbed SHARED)
target_link_libraries(seedbed_static PUBLIC api probe)
target_link_libraries(seedbed PRIVATE api probe)
target_link_options(seedbed PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/api/exports.map)
set_target_properties(seedbed PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

if(SEEDBED_COMMAND)
    add_subdirectory(server)
    add_subdirectory(cli)
endif()
if(SKBUILD) # a wheel cannot hold links, so its copy has the plain name
    install(PROGRAMS $<TARGET_FILE:seedbed> DESTINATION seedbed RENAME libseedbed.so COMPONENT python)
else()
    add_subdirectory(deploy)
endif()
if(SEEDBED_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
