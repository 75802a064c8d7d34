# How a folder adds to the library.

# Sets VARIABLE to the C files that lie directly in the given folders, named from the current one.
function(convoy_sources variable)
  list(TRANSFORM ARGN APPEND /*.c OUTPUT_VARIABLE patterns)
  list(TRANSFORM patterns REPLACE "^\\./" "")
  file(GLOB files CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

function(convoy_add_sources)
  convoy_sources(files ${ARGN})
  target_sources(convoy_objects PRIVATE ${files})
endfunction()

# set_source_files_properties, for sources of the library, whose target belongs to another folder.
function(convoy_source_properties)
  cmake_parse_arguments(PARSE_ARGV 0 given "" "" PROPERTIES)
  set_source_files_properties(${given_UNPARSED_ARGUMENTS} TARGET_DIRECTORY convoy_objects
                              PROPERTIES ${given_PROPERTIES})
endfunction()

# Uses LIBRARY if it is found and HEADER declares SYMBOL, and then defines CVY_HAVE_<NAME> in C and sets
# CONVOY_HAVE_<NAME> here.
function(convoy_optional_library name header library symbol)
  option(CONVOY_${name} "Use lib${library} if it is found" ON)
  set(CONVOY_HAVE_${name} OFF CACHE INTERNAL "")
  if(NOT CONVOY_${name})
    return()
  endif()
  foreach(found CONVOY_${name}_LIBRARY CONVOY_${name}_INCLUDE)
    if(NOT EXISTS "${${found}}")
      unset(${found} CACHE)
    endif()
  endforeach()
  find_library(CONVOY_${name}_LIBRARY NAMES ${library})
  find_path(CONVOY_${name}_INCLUDE ${header})
  if(CONVOY_${name}_LIBRARY AND CONVOY_${name}_INCLUDE)
    file(STRINGS "${CONVOY_${name}_INCLUDE}/${header}" declared REGEX ${symbol})
  endif()
  if(declared)
    set(CONVOY_HAVE_${name} ON CACHE INTERNAL "")
    target_compile_definitions(convoy_objects PUBLIC CVY_HAVE_${name})
    target_include_directories(convoy_objects SYSTEM PUBLIC "${CONVOY_${name}_INCLUDE}")
    target_link_libraries(convoy_objects PUBLIC "${CONVOY_${name}_LIBRARY}")
  else()
    message(STATUS "Building without ${name}: no lib${library} with ${symbol} was found")
  endif()
endfunction()
