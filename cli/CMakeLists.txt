file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(command ${sources})
set_target_properties(command PROPERTIES OUTPUT_NAME seedbed)
target_link_libraries(command PRIVATE server)
