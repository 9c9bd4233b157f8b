pkg_check_modules(cjson REQUIRED IMPORTED_TARGET libcjson)

# Text, errors and names, which the daemon and the command use too.
add_library(support STATIC support/failure.c support/names.c support/text.c)
target_include_directories(support PUBLIC include support)

add_library(api OBJECT
    checkpoint/base.c checkpoint/checkpoint.c checkpoint/chunks.c checkpoint/folder.c
    checkpoint/header.c checkpoint/index.c checkpoint/inspect.c checkpoint/match.c
    checkpoint/stored.c checkpoint/verify.c
    cuda/devices.c cuda/gpu_trial.c cuda/queue.c
    file/cache.c file/footprint.c file/kept.c file/kernel_choice.c file/npy.c file/open.c
    file/read.c file/safetensors.c file/split.c
    json/json.c json/scan.c
    layout/builder.c layout/geometry.c layout/layout.c layout/tensor.c
    layout/initializers/gain.c layout/initializers/plain.c layout/initializers/region.c
    layout/initializers/resolve.c layout/initializers/scheme.c
    layout/layers/flow.c layout/layers/frameworks.c layout/layers/kinds.c layout/layers/layers.c
    layout/layers/network.c layout/layers/parameters.c layout/layers/pointwise.c
    layout/rules/depth.c layout/rules/expression.c layout/rules/recipes.c layout/rules/rule.c
    layout/rules/rules.c layout/rules/scales.c
    model/config.c model/envelope.c model/model.c
    plan/arena.c plan/dtype_names.c plan/index.c plan/plan.c plan/primitive.c plan/slice.c
    plan/write.c
    probe/amend.c probe/calibrate.c probe/elements.c probe/limits.c probe/lowerers.c
    probe/parameter_rows.c probe/probe.c probe/program.c probe/samples.c probe/trial.c
    probe/weights.c
    report/check_depth.c report/check_layers.c report/check_range.c report/findings.c report/read.c
    report/report.c report/write.c
    shard/fill.c shard/shard.c)
target_include_directories(api PUBLIC include
    PRIVATE . checkpoint file json layout layout/initializers layout/layers layout/rules plan
    probe report shard)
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
