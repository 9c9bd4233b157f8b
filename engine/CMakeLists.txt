pkg_check_modules(nettle REQUIRED IMPORTED_TARGET nettle)
pkg_check_modules(xxhash REQUIRED libxxhash) # only its header, which is compiled for each ISA

add_library(engine STATIC kernel/cipher_portable.c kernel/kernel.c kernel/words.c stats/summary.c)
target_folders(engine dtype fill orthogonal orthogonal/haar tensor)
target_link_libraries(engine PUBLIC support PkgConfig::nettle)

# Compiles <folder>/<name>.c over <folder>/<prefix>_<isa>.h as sb_<name>_<isa>, with the remaining
# arguments as flags. Nothing else gets those flags, so the library loads on any CPU.
function(add_variant folder name prefix isa)
    set(target ${name}_${isa})
    add_library(${target} OBJECT ${folder}/${name}.c)
    target_include_directories(${target} PRIVATE ${nettle_INCLUDE_DIRS} ${xxhash_INCLUDE_DIRS})
    target_compile_definitions(${target} PRIVATE
        SB_ISA_HEADER="${prefix}_${isa}.h" SB_ISA_SYMBOL=sb_${target})
    target_compile_options(${target} PRIVATE ${ARGN})
    target_sources(engine PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

function(add_lanes isa)
    add_variant(kernel values lanes ${isa} ${ARGN})
    add_variant(kernel mask lanes ${isa} ${ARGN})
    # No value depends on traps, and with them GCC vectorizes neither floor nor a choice.
    add_variant(kernel map lanes ${isa} -fno-trapping-math ${ARGN})
endfunction()

add_lanes(portable)
add_variant(stats pass vectors portable)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    add_lanes(avx2 -mavx2 -mfma -mf16c)
    add_lanes(avx512 -mavx512f -mavx512bw)
    add_variant(stats pass vectors avx2 -mavx2 -mfma -mf16c)
    add_variant(kernel cipher aes aesni -mavx2 -maes)
    add_variant(kernel cipher aes vaes256 -mavx2 -maes -mvaes)
    add_variant(kernel cipher aes vaes512 -mavx512f -mavx512bw -maes -mvaes)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    add_lanes(neon)
    add_variant(kernel cipher aes armv8 -march=armv8-a+crypto)
endif()

add_subdirectory(cuda)
