if(SEEDBED_COMMAND)
    add_suite(daemon models processes)
    add_suite(daemon publish processes)
endif()
