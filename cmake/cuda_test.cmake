# Gives test_cuda_toolkit NVIDIA's headers and libraries, if they are installed. Nothing else in the
# build uses them.
set_property(TEST test_cuda_toolkit PROPERTY SKIP_RETURN_CODE 77)
if(TENSMITH_SANITIZE OR CMAKE_CROSSCOMPILING)
  target_compile_definitions(test_cuda_mapping PRIVATE WITHOUT_DEVICES)
  return()
endif()

set(cuda_roots $ENV{CUDA_HOME} /usr/local/cuda)
find_path(CUDA_HEADERS cublas_v2.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_path(CUDNN_HEADERS cudnn.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_library(CUDA_DRIVER_STUB cuda HINTS ${cuda_roots} PATH_SUFFIXES lib64/stubs lib/stubs)
find_library(CUDNN_LIBRARY cudnn HINTS ${cuda_roots} PATH_SUFFIXES lib64 lib)
if(CUDA_HEADERS AND CUDNN_HEADERS AND CUDA_DRIVER_STUB AND CUDNN_LIBRARY)
  target_include_directories(test_cuda_toolkit SYSTEM PRIVATE ${CUDA_HEADERS} ${CUDNN_HEADERS})
  target_compile_definitions(test_cuda_toolkit PRIVATE DRIVER_STUB="${CUDA_DRIVER_STUB}")
  target_link_libraries(test_cuda_toolkit PRIVATE ${CUDNN_LIBRARY})
endif()
