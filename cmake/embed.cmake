# Writes OUTPUT, a C file that defines the table of codegen/sources.h. FILES is a list of paths
# below ROOT, separated by commas. Run with `cmake -P`.

# The file's DEFLATE stream in hexadecimal. gzip's header has the time, and may have a name.
function(deflate path result)
  file(ARCHIVE_CREATE OUTPUT "${OUTPUT}.gz" PATHS "${path}" FORMAT raw COMPRESSION GZip
       COMPRESSION_LEVEL 9)
  file(READ "${OUTPUT}.gz" digits HEX)
  file(REMOVE "${OUTPUT}.gz")
  if(NOT digits MATCHES "^1f8b08(00............|08............([^0].|0[^0])*00)")
    message(FATAL_ERROR "This CMake writes a gzip header that embed.cmake does not know")
  endif()
  string(LENGTH "${CMAKE_MATCH_0}" header_digits)
  string(SUBSTRING "${digits}" ${header_digits} -1 digits)
  set(${result} "${digits}" PARENT_SCOPE)
endfunction()

string(REPLACE "," ";" files "${FILES}")
list(SORT files)
set(arrays "")
set(rows "")
set(count 0)
foreach(path IN LISTS files)
  file(SIZE "${ROOT}/${path}" length)
  deflate("${ROOT}/${path}" digits)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
  string(APPEND arrays "static const unsigned char stream_${count}[] = {${bytes}};\n")
  string(APPEND rows "    {\"${path}\", stream_${count}, ${length}},\n")
  math(EXPR count "${count} + 1")
endforeach()
file(WRITE "${OUTPUT}" "#include \"codegen/sources.h\"\n\n${arrays}\n"
           "const tsm_source tsm_sources[] = {\n${rows}};\n"
           "const int tsm_source_count = ${count};\n")
