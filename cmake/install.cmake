# Installs both libraries, the header, and the files by which pkg-config and find_package() find
# them. Nothing names the prefix, so `cmake --install --prefix` works and the tree may be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensmith)
set_target_properties(tensmith_shared PROPERTIES EXPORT_NAME tensmith)
set_target_properties(tensmith_static PROPERTIES EXPORT_NAME static)

install(TARGETS tensmith_shared tensmith_static EXPORT tensmith-targets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/tensmith.h TYPE INCLUDE)
install(EXPORT tensmith-targets NAMESPACE tensmith:: DESTINATION ${package_folder})

write_basic_package_version_file(tensmith-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/tensmith-config.cmake ${PROJECT_BINARY_DIR}/tensmith-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tensmith.pc.in tensmith.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tensmith.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
