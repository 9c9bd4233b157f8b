pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.75)

# Writes <file>.inc, the file's bytes as the inside of a C array.
function(embed file)
    file(READ ${file} bytes HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
    file(CONFIGURE OUTPUT ${file}.inc CONTENT "${bytes}\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endfunction()
embed(openapi.json)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(server STATIC ${sources})
target_include_directories(server PUBLIC include
    PRIVATE . http hub routes store ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(server PUBLIC seedbed_static support
    PRIVATE PkgConfig::microhttpd Threads::Threads)
include(web/web.cmake)
