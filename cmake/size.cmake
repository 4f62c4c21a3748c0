# Keeps the library small, where that costs no time. tests/install/check.sh holds it to its limit.

# Code that runs once for a model, or for operators that few models have. Nothing here is a kernel,
# a host function, or on the way to a common model's next plan.
set(seldom_run
    "/src/(builder|export|gpu)/"
    "/src/codegen/(compiler|emit|host|library|sources|store)\\.c$"
    "/src/session/(profile|trainer_state)\\.c$"
    "/src/model/(describe|dot|edit|initializers|save|upgrade|write)\\.c$"
    "/src/lower/(features|flex_attention|linear_attention|loss|maps|margins|optimizers)\\.c$"
    "/src/lower/(packing|regions|sampling|signal|small_types|tree_tables|trees|triangular)\\.c$")
list(JOIN seldom_run "|" seldom_run)
set(small_sources ${core_sources})
list(FILTER small_sources INCLUDE REGEX "${seldom_run}")
set_property(SOURCE ${small_sources} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

# A pointer in a table otherwise costs 24 bytes more. The system's loader must know the format too.
if(NOT CMAKE_CROSSCOMPILING)
  include(CheckCSourceRuns)
  set(CMAKE_REQUIRED_FLAGS -fPIE)
  set(CMAKE_REQUIRED_LINK_OPTIONS -pie -Wl,-z,pack-relative-relocs -Wl,--fatal-warnings)
  check_c_source_runs("int x, *volatile p = &x; int main(void) { return p != &x; }"
                      TENSMITH_PACKS_RELOCATIONS)
  unset(CMAKE_REQUIRED_FLAGS)
  unset(CMAKE_REQUIRED_LINK_OPTIONS)
endif()
if(TENSMITH_PACKS_RELOCATIONS)
  set(packed_relocations -Wl,-z,pack-relative-relocs)
endif()
