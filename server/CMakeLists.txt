pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.75)

# Writes <file>.inc, the file's bytes as the inside of a C array.
function(embed file)
    file(READ ${file} bytes HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
    file(CONFIGURE OUTPUT ${file}.inc CONTENT "${bytes}\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endfunction()
embed(openapi.json)

add_library(server STATIC
    catalog.c jobs.c log.c metrics.c outcome.c pool.c server.c
    http/crowd.c http/exchange.c http/guard.c http/http.c http/listener.c http/message.c
    http/range.c http/reply.c http/secrets.c
    hub/history.c hub/publish.c hub/revision.c
    routes/about.c routes/call.c routes/files.c routes/hub.c routes/models.c routes/page.c
    routes/probe.c routes/resolve.c routes/routes.c routes/stored.c routes/weights.c
    store/draft.c store/io.c store/ledger.c store/progress.c store/store.c store/write.c)
target_include_directories(server PUBLIC include
    PRIVATE . http hub routes store ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(server PUBLIC seedbed_static support
    PRIVATE PkgConfig::microhttpd Threads::Threads)
include(web/web.cmake)
