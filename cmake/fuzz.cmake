# The fuzz targets. They are part of a sanitized build whose compiler has libFuzzer.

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

add_executable(fuzz_reader tests/fuzz/fuzz_reader.c)
add_executable(fuzz_session tests/fuzz/fuzz_session.c tests/fuzz/effort.c tests/fuzz/mutate.c
                            tests/fuzz/mutate_values.c)
target_link_options(fuzz_session PRIVATE
                    LINKER:--wrap=tsm_check_cancelled,--wrap=tsm_evaluate_graph,--wrap=tsm_stage_create)
foreach(fuzzer fuzz_reader fuzz_session)
  target_link_libraries(${fuzzer} PRIVATE tensmith_static tensmith_internal m)
  target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
endforeach()
