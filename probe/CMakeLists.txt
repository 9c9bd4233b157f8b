add_library(probe_ops STATIC product/product.c)
target_folders(probe_ops ops)
target_link_libraries(probe_ops PUBLIC engine)
target_compile_options(probe_ops PRIVATE -fno-trapping-math) # so that loops with a choice vectorise

# Compiles product/panels.c as sb_panels_<isa>, with the remaining arguments as flags.
function(add_panels isa)
    add_library(panels_${isa} OBJECT product/panels.c)
    target_compile_definitions(panels_${isa} PRIVATE SB_ISA_SYMBOL=sb_panels_${isa})
    target_compile_options(panels_${isa} PRIVATE -ffp-contract=fast ${ARGN})
    target_sources(probe_ops PRIVATE $<TARGET_OBJECTS:panels_${isa}>)
endfunction()

add_panels(portable)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    add_panels(avx2 -mavx2 -mfma)
    add_panels(avx512 -mavx512f)
endif()

add_library(probe OBJECT)
target_folders(probe report run)
target_link_libraries(probe PUBLIC probe_ops)
