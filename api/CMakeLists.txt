pkg_check_modules(cjson REQUIRED IMPORTED_TARGET libcjson)

# Text, errors and names, which the daemon and the command use too.
add_library(support STATIC support/failure.c support/names.c support/text.c)
target_include_directories(support PUBLIC include support)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/api/support/")
add_library(api OBJECT ${sources})
target_include_directories(api PUBLIC include
    PRIVATE . checkpoint file json layout layout/initializers layout/layers layout/rules plan probe report shard)
target_link_libraries(api PRIVATE engine support PkgConfig::cjson Threads::Threads)

add_library(seedbed_static STATIC)
add_library(seedbed SHARED)
foreach(library seedbed_static seedbed)
    target_link_libraries(${library} PRIVATE api)
    target_include_directories(${library} INTERFACE include)
endforeach()
target_link_options(seedbed PRIVATE LINKER:--exclude-libs,ALL) # Clang exports its clones' resolvers
set_target_properties(seedbed PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

# A wheel cannot hold links, so its copy has the plain name.
install(PROGRAMS $<TARGET_FILE:seedbed> DESTINATION seedbed RENAME libseedbed.so
    COMPONENT python EXCLUDE_FROM_ALL)
