# The extension tensmith._core, with the library linked in.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

file(GLOB extension_sources CONFIGURE_DEPENDS python/tensmith/extension/*.c)
Python_add_library(_core MODULE WITH_SOABI ${extension_sources})
target_link_libraries(_core PRIVATE tensmith_static Python::NumPy)
if(NOT APPLE)
  # The process may hold another tensmith, so this copy's symbols stay inside the extension.
  target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
endif()

if(SKBUILD)
  install(TARGETS _core DESTINATION tensmith)
else()
  # Beside the package's Python, so that the checkout can be imported as it is.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                                         ${PROJECT_SOURCE_DIR}/python/tensmith)
endif()
