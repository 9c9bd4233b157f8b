# Builds the whole tree for the fuzzers.
set(CMAKE_C_COMPILER clang)
set(CMAKE_BUILD_TYPE Fuzz CACHE STRING "")
set(CMAKE_C_FLAGS_INIT "-O1 -g1 -fno-sanitize-recover=all \
-fsanitize=fuzzer-no-link,address,undefined \
-fsanitize-coverage-ignorelist=${CMAKE_CURRENT_LIST_DIR}/unguided.txt")
