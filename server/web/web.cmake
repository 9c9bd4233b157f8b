# Writes page_files.inc: a row {name, text} for each file of the page and each example layout, and
# one for examples.json, which lists the examples.
file(GLOB page RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
    web/*.html web/*.css web/*.js web/*.svg)
file(GLOB examples RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
    ${PROJECT_SOURCE_DIR}/examples/*.json)

set(rows "")
foreach(file IN LISTS page examples)
    embed(${file})
    string(REGEX REPLACE "^(web|\\.\\.)/" "" name ${file})
    string(APPEND rows "{\"${name}\", (const unsigned char[]){\n#include \"${file}.inc\"\n0}},\n")
endforeach()

list(TRANSFORM examples REPLACE ".*/(.*)\\.json" "\\\\\"\\1\\\\\"")
list(JOIN examples "," names)
string(APPEND rows "{\"examples.json\", (const unsigned char *)\"[${names}]\"},\n")
file(CONFIGURE OUTPUT page_files.inc CONTENT "${rows}")
