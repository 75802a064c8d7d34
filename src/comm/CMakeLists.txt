convoy_add_sources(.)

# One module for each MPI that is found, since Open MPI and MPICH differ in ABI. Other libraries of MPICH's
# family (Intel MPI, MVAPICH, Cray) build the mpich module.
option(CONVOY_MPI "Build modules for the MPI libraries that are found" ON)
set(CONVOY_MPICC "" CACHE STRING "MPI compiler wrappers to use instead of those on PATH")
if(NOT CONVOY_MPI OR (CMAKE_CROSSCOMPILING AND NOT CONVOY_MPICC))
  return()
endif()

# A cluster's `module load` puts its own mpicc first, which must win over the distribution's.
set(wrappers ${CONVOY_MPICC})
if(NOT wrappers)
  set(wrappers mpicc mpicc.openmpi mpicc.mpich)
endif()

foreach(wrapper ${wrappers})
  set(module openmpi)
  execute_process(COMMAND ${wrapper} --showme:version RESULT_VARIABLE failed OUTPUT_VARIABLE version
                  ERROR_VARIABLE version)
  if(failed OR NOT version MATCHES "Open MPI")
    set(module mpich)
  endif()
  execute_process(COMMAND ${wrapper} -show RESULT_VARIABLE failed OUTPUT_VARIABLE command ERROR_QUIET)
  if(failed OR TARGET convoy-${module})
    continue()
  endif()

  separate_arguments(words UNIX_COMMAND "${command}")
  set(includes ${words})
  list(FILTER includes INCLUDE REGEX "^-I")
  list(TRANSFORM includes REPLACE "^-I" "")
  set(link_words ${words})
  list(FILTER link_words INCLUDE REGEX "^(-L|-l|-Wl,)")
  unset(mpi_header CACHE)
  find_file(mpi_header mpi.h HINTS ${includes})
  if(NOT mpi_header)
    continue()
  endif()

  add_library(convoy-${module} MODULE mpi/module.c ../base/dtype.c)
  target_include_directories(convoy-${module} SYSTEM PRIVATE ${includes})
  target_link_libraries(convoy-${module} PRIVATE convoy_flags ${link_words})
  add_dependencies(convoy_static convoy-${module})
  install(TARGETS convoy-${module} LIBRARY DESTINATION lib/convoy)
  target_compile_definitions(convoy_objects PUBLIC CVY_HAVE_MPI)
  message(STATUS "convoy: MPI module ${module}, from ${wrapper}")
endforeach()
unset(mpi_header CACHE)
