# A project that uses an installed tensmith, as check.sh builds it.
cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES C)

find_package(tensmith REQUIRED)

add_executable(with_shared ../../examples/build_model.c)
target_link_libraries(with_shared PRIVATE tensmith::tensmith)

add_executable(with_static ../../examples/build_model.c)
target_link_libraries(with_static PRIVATE tensmith::static)
