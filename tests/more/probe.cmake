add_suite(engine spectrum engine PkgConfig::lapack)
add_suite(api probe engine
    -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=sb_graph_run)
