# The fuzz targets. Every build with tests compiles them, so that they keep up with the library. A
# sanitized build whose compiler has libFuzzer links them too.

add_library(fuzz_reader_objects OBJECT tests/fuzz/fuzz_reader.c)
add_library(fuzz_session_objects OBJECT tests/fuzz/fuzz_session.c tests/fuzz/effort.c
                                        tests/fuzz/mutate.c tests/fuzz/mutate_values.c)
target_link_libraries(fuzz_reader_objects PRIVATE tensmith_internal)
target_link_libraries(fuzz_session_objects PRIVATE tensmith_internal)
if(NOT TENSMITH_SANITIZE)
  return()
endif()

include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_FLAGS -fsanitize=fuzzer)
check_c_source_compiles("int LLVMFuzzerTestOneInput(const char *b, unsigned long n) { return 0; }"
                        TENSMITH_HAS_LIBFUZZER)
unset(CMAKE_REQUIRED_FLAGS)
if(NOT TENSMITH_HAS_LIBFUZZER OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
endif()

# The kernels are only sanitized: counting their branches would slow them, and guide nothing.
target_compile_options(tensmith_core PRIVATE -fsanitize=fuzzer-no-link)

foreach(fuzzer fuzz_reader fuzz_session)
  add_executable(${fuzzer} $<TARGET_OBJECTS:${fuzzer}_objects>)
  target_link_libraries(${fuzzer} PRIVATE tensmith_static m)
  target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
endforeach()
foreach(function tsm_check_cancelled tsm_evaluate_graph tsm_stage_create) # See effort.c.
  target_link_options(fuzz_session PRIVATE LINKER:--wrap=${function})
endforeach()
