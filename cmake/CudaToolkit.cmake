# Finds nvcc, the runtime, cuDNN and NCCL: in the toolkit, the system or pip's wheels. Sets cuda_found.
set(cuda_found OFF)

# Calls find_COMMAND without caching the answer, so that each configuration notices what has been installed.
macro(find_anew command variable)
  unset(${variable})
  unset(${variable} CACHE)
  cmake_language(CALL find_${command} ${variable} ${ARGN})
  set(${variable} ${${variable}})
  unset(${variable} CACHE)
endmacro()

# Sets VARIABLE to MAJOR.MINOR from a header's PREFIX_MAJOR and PREFIX_MINOR.
function(header_version variable header prefix)
  set(numbers 0)
  if(EXISTS ${header})
    file(STRINGS ${header} lines REGEX "^#define ${prefix}_(MAJOR|MINOR) ")
    string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
  endif()
  string(REPLACE ";" "." version "${numbers}")
  set(${variable} ${version} PARENT_SCOPE)
endfunction()

set(nvcc ${CONVOY_NVCC})
if(NOT nvcc)
  find_anew(program nvcc nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(NOT nvcc)
  return()
endif()

separate_arguments(nvcc_flags UNIX_COMMAND "${CONVOY_NVCC_FLAGS}")
execute_process(COMMAND ${nvcc} ${nvcc_flags} -E -x cu /dev/null RESULT_VARIABLE failed OUTPUT_QUIET
                ERROR_VARIABLE complaint)
execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner ERROR_QUIET)
if(failed OR NOT banner MATCHES "release (1[2-9]|[2-9][0-9])\\.")
  message(NOTICE "convoy: no CUDA module, because ${nvcc} is older than CUDA 12 or does not work. ${complaint}")
  return()
endif()

get_filename_component(toolkit ${nvcc} REALPATH)
get_filename_component(toolkit ${toolkit}/../.. ABSOLUTE)
file(GLOB toolkit_roots ${toolkit}/targets/*)
list(PREPEND toolkit_roots ${toolkit})
execute_process(COMMAND python3 -c "import nvidia; print(';'.join(nvidia.__path__), end='')"
                OUTPUT_VARIABLE wheels ERROR_QUIET)

find_anew(path cuda_include cuda_runtime_api.h HINTS ${toolkit_roots} PATH_SUFFIXES include)
find_anew(library cudart_library cudart_static HINTS ${toolkit_roots} PATH_SUFFIXES lib64 lib)
set(cudnn_names cudnn libcudnn.so.9)
set(nccl_names nccl libnccl.so.2)
foreach(name cudnn nccl)
  string(TOUPPER ${name}_ROOT root)
  list(TRANSFORM wheels APPEND /${name} OUTPUT_VARIABLE wheel_roots)
  set(roots ${${root}} $ENV{${root}} ${toolkit_roots})
  find_anew(path ${name}_include ${name}.h HINTS ${roots} PATHS ${wheel_roots} PATH_SUFFIXES include)
  # A wheel's header goes with that wheel's library, whatever else is installed.
  find_anew(library ${name}_library NAMES ${${name}_names} NAMES_PER_DIR HINTS ${${name}_include}/.. ${roots}
            PATHS ${wheel_roots} PATH_SUFFIXES lib64 lib)
endforeach()

header_version(nccl_version ${nccl_include}/nccl.h NCCL)
# Earlier ones break on non-blocking communicators that are captured in graphs, two at a time.
if(nccl_version VERSION_LESS 2.27)
  set(nccl_library "")
endif()
header_version(cudnn_version ${cudnn_include}/cudnn_version.h CUDNN)
if(NOT cuda_include OR NOT cudart_library)
  message(NOTICE "convoy: no CUDA module, because the runtime's headers or library are not beside ${nvcc}")
elseif(NOT cudnn_library OR cudnn_version VERSION_LESS 9)
  message(NOTICE "convoy: no CUDA module, because cuDNN 9 was not found; install it, or set CUDNN_ROOT")
else()
  set(cuda_found ON)
endif()
