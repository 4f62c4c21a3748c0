cmake_minimum_required(VERSION 3.20)

file(STRINGS include/tensmith.h version_line REGEX "^#define TSM_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(tensmith VERSION ${version} LANGUAGES C DESCRIPTION "A tensor compiler and runtime")

option(TENSMITH_PYTHON "Build the Python extension" OFF)
option(TENSMITH_TESTS "Build the C tests" OFF)
option(TENSMITH_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TENSMITH_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
string(REPLACE "-O3" "-O2" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")

find_package(Threads REQUIRED)

# Results are reproducible only if the compiler fuses no multiply-add of its own.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wstrict-prototypes
                    -Wmissing-prototypes -Wvla -Wno-missing-field-initializers)
if(TENSMITH_WERROR)
  add_compile_options(-Werror)
endif()
if(TENSMITH_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_link_options(LINKER:--gc-sections) # The exporter's builds of the kernels never run.
endif()

# What the library's own sources and its C tests compile with.
add_library(tensmith_internal INTERFACE)
target_include_directories(tensmith_internal INTERFACE include src)
target_compile_definitions(tensmith_internal INTERFACE _GNU_SOURCE)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.c)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS src/kernels/*.c)
list(FILTER core_sources EXCLUDE REGEX "/src/kernels/")

# Generated code includes these files, so the library carries their text.
file(GLOB_RECURSE embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src
     src/base/common.h src/kernels/*.[ch] src/gpu/kernels/*.cl src/gpu/kernels/*.h
     src/export/templates/*.in)
list(JOIN embedded "," embedded_argument)
list(TRANSFORM embedded PREPEND src/)
add_custom_command(
  OUTPUT embedded_sources.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src -DFILES=${embedded_argument}
          -DOUTPUT=embedded_sources.c -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS cmake/embed.cmake ${embedded}
  COMMENT "Embedding the kernels' source"
  VERBATIM)

add_library(tensmith_core OBJECT ${core_sources} ${PROJECT_BINARY_DIR}/embedded_sources.c)
target_link_libraries(tensmith_core PRIVATE tensmith_internal)
set(objects $<TARGET_OBJECTS:tensmith_core>)
include(cmake/size.cmake)

# The kernels are built once for each instruction set, and one build is chosen at run time.
set(targets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND targets avx2 avx512)
endif()
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
foreach(target IN LISTS targets)
  add_library(tensmith_${target} OBJECT ${kernel_sources})
  target_link_libraries(tensmith_${target} PRIVATE tensmith_internal)
  target_compile_definitions(tensmith_${target} PRIVATE TSM_TARGET=${target})
  target_compile_options(tensmith_${target} PRIVATE ${${target}_flags} -fno-math-errno
                         -fno-trapping-math $<IF:$<CONFIG:Debug>,-O1,-O3>)
  list(APPEND objects $<TARGET_OBJECTS:tensmith_${target}>)
endforeach()

# The exporter plans and packs for any target, by a small portable build of the heavy kernels with
# that target's vector bytes and registers. src/export/target.c lists the same numbers.
file(GLOB heavy_sources CONFIGURE_DEPENDS src/kernels/heavy/*.c)
if(TENSMITH_SANITIZE) # Inlined and unrolled, these take minutes to instrument.
  set_source_files_properties(${heavy_sources} PROPERTIES COMPILE_DEFINITIONS TSM_SANITIZED)
endif()
function(add_export_target name bytes registers)
  add_library(tensmith_like_${name} OBJECT ${heavy_sources})
  target_link_libraries(tensmith_like_${name} PRIVATE tensmith_internal)
  target_compile_definitions(tensmith_like_${name} PRIVATE TSM_TARGET=like_${name} TSM_PLANS_ONLY
                             TSM_VECTOR_BYTES=${bytes} TSM_REGISTERS=${registers})
  target_compile_options(tensmith_like_${name} PRIVATE $<IF:$<CONFIG:Debug>,-O0,-Os>
                         -fno-math-errno -Wno-psabi
                         -ffunction-sections -fdata-sections)
  set(objects ${objects} $<TARGET_OBJECTS:tensmith_like_${name}> PARENT_SCOPE)
endfunction()
add_export_target(baseline 16 16)
add_export_target(avx2 32 16)
add_export_target(avx512 64 32)
add_export_target(aarch64 16 32)
# clang-tidy reads a file once for each build of it. These three have no line that the others lack.
set_target_properties(tensmith_like_baseline tensmith_like_avx2 tensmith_like_aarch64
                      PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_library(tensmith_static STATIC ${objects})
add_library(tensmith_shared SHARED ${objects})
foreach(library tensmith_static tensmith_shared)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME tensmith)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
endforeach()
set_target_properties(tensmith_shared PROPERTIES VERSION ${PROJECT_VERSION}
                                                 SOVERSION ${PROJECT_VERSION_MAJOR})
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # The pool's threads outlive every session, so dlclose() must leave their code mapped.
  target_link_options(tensmith_shared PRIVATE -Wl,-z,nodelete ${packed_relocations})
endif()

if(TENSMITH_PYTHON)
  include(cmake/python.cmake)
endif()
if(NOT SKBUILD) # A wheel carries the extension alone.
  include(cmake/install.cmake)
endif()

if(TENSMITH_TESTS)
  enable_testing()
  file(GLOB test_sources CONFIGURE_DEPENDS tests/c/test_*.c)
  foreach(source IN LISTS test_sources)
    get_filename_component(test ${source} NAME_WE)
    add_executable(${test} ${source})
    target_link_libraries(${test} PRIVATE tensmith_static tensmith_internal Threads::Threads m)
    add_test(NAME ${test} COMMAND ${test})
    set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT
                 TENSMITH_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
  endforeach()

  include(cmake/cuda_test.cmake)

  # PoCL's compiler keeps memory until the process ends. The test counts the library's own.
  set_property(TEST test_device test_opencl_api PROPERTY SKIP_RETURN_CODE 77)
  set_property(TEST test_device APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=detect_leaks=0
               POCL_CACHE_DIR=${PROJECT_BINARY_DIR}/cache/pocl)

  # Its own build of the arenas takes the place of the library's.
  target_sources(test_faults PRIVATE src/base/memory.c)
  target_compile_definitions(test_faults PRIVATE TSM_SEPARATE_ALLOCATIONS)
  target_compile_definitions(test_codegen PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}/src")

  foreach(example build_model run_model train_model)
    add_executable(${example} examples/${example}.c)
    target_link_libraries(${example} PRIVATE tensmith_static)
  endforeach()
  add_test(NAME example_build_model COMMAND build_model)
  add_test(NAME example_train_model COMMAND train_model)
  set_property(TEST example_train_model APPEND PROPERTY ENVIRONMENT
               TENSMITH_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
  if(CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT TENSMITH_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
    add_test(NAME install COMMAND ${PROJECT_SOURCE_DIR}/tests/install/check.sh ${PROJECT_BINARY_DIR})
  endif()

  include(cmake/fuzz.cmake)

  # AVX-512's widths and tiles in portable code, so that every CPU tests them.
  add_library(tensmith_emulated OBJECT ${heavy_sources})
  target_link_libraries(tensmith_emulated PRIVATE tensmith_internal)
  target_compile_definitions(tensmith_emulated PRIVATE TSM_TARGET=emulated TSM_VECTOR_BYTES=64
                                                       TSM_REGISTERS=32)
  target_compile_options(tensmith_emulated PRIVATE -O1 -Wno-psabi)
  foreach(kernel attention matmul quantized windows)
    target_link_libraries(test_heavy_${kernel} PRIVATE tensmith_emulated)
  endforeach()
endif()
