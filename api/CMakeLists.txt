pkg_check_modules(cjson REQUIRED IMPORTED_TARGET libcjson)

# Text, errors and names, which the daemon and the command use too.
add_library(support STATIC support/failure.c support/names.c support/text.c)
target_include_directories(support PUBLIC include support)

add_library(api OBJECT
    file/cache.c file/kernel_choice.c file/npy.c file/open.c file/read.c file/safetensors.c
    file/verify.c
    json/json.c json/scan.c
    layout/builder.c layout/geometry.c layout/layout.c layout/tensor.c
    layout/initializers/gain.c layout/initializers/plain.c layout/initializers/region.c
    layout/initializers/resolve.c layout/initializers/scheme.c
    layout/layers/flow.c layout/layers/frameworks.c layout/layers/kinds.c layout/layers/layers.c
    layout/layers/parameters.c
    layout/rules/depth.c layout/rules/expression.c layout/rules/recipes.c layout/rules/rule.c
    layout/rules/rules.c
    plan/arena.c plan/dtype_names.c plan/index.c plan/plan.c plan/primitive.c plan/slice.c
    plan/write.c
    shard/fill.c shard/shard.c)
target_include_directories(api PUBLIC include
    PRIVATE . file json layout layout/initializers layout/layers layout/rules plan shard)
target_link_libraries(api PRIVATE engine support PkgConfig::cjson Threads::Threads)

add_library(seedbed_static STATIC)
add_library(seedbed SHARED)
foreach(library seedbed_static seedbed)
    target_link_libraries(${library} PRIVATE api)
    target_include_directories(${library} INTERFACE include)
endforeach()
set_target_properties(seedbed PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
