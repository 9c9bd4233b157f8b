add_executable(command
    arguments.c bar.c base_report.c completion.c describe.c display.c folder.c generate.c help.c
    input.c inspect.c main.c manual.c output.c part.c plan.c probe.c publish.c report_table.c
    serve.c table.c verify.c)
set_target_properties(command PROPERTIES OUTPUT_NAME seedbed)
target_link_libraries(command PRIVATE server)
