# Defines tensmith::tensmith (the shared library) and tensmith::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/tensmith-targets.cmake")
