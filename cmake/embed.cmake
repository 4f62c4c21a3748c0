# Writes OUTPUT, a C file that defines the table of codegen/sources.h. FILES is a list of paths
# below ROOT, separated by commas. Run with `cmake -P`.

string(REPLACE "," ";" files "${FILES}")
list(SORT files)
set(arrays "")
set(rows "")
set(count 0)
foreach(path IN LISTS files)
  file(READ "${ROOT}/${path}" digits HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
  string(APPEND arrays "static const unsigned char text_${count}[] = {${bytes}0};\n")
  string(APPEND rows "    {\"${path}\", (const char *)text_${count}},\n")
  math(EXPR count "${count} + 1")
endforeach()
file(WRITE "${OUTPUT}" "#include \"codegen/sources.h\"\n\n${arrays}\n"
           "const tsm_source tsm_sources[] = {\n${rows}};\n"
           "const int tsm_source_count = ${count};\n")
