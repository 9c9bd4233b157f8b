pkg_check_modules(lapack REQUIRED IMPORTED_TARGET lapacke openblas)

add_library(probe OBJECT
    activation.c columns.c conv.c depthwise.c measure.c move.c norm.c ops.c pool.c recur.c run.c
    space.c spectrum.c table.c team.c window.c)
target_include_directories(probe PRIVATE .. ../orthogonal)
target_link_libraries(probe PRIVATE PkgConfig::lapack PkgConfig::nettle OpenMP::OpenMP_C)
target_compile_options(probe PRIVATE -fno-trapping-math) # so that loops with a choice vectorise

target_sources(engine PRIVATE $<TARGET_OBJECTS:probe>)
target_include_directories(engine PUBLIC .)
target_link_libraries(engine PRIVATE PkgConfig::lapack)
