cmake_minimum_required(VERSION 3.18)
project(convoy VERSION 0.1.0 LANGUAGES C)

option(CONVOY_WERROR "Treat warnings as errors" OFF)
option(CONVOY_TESTS "Build the tests (needs cmocka)" OFF)
set(CONVOY_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Asserts stay on: they guard our own invariants and sit outside the inner loops.
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_package(Threads REQUIRED)

# conda's compiler has a C library of its own, and cannot read the system's headers.
string(FIND "${CMAKE_C_COMPILER}" "$ENV{CONDA_PREFIX}/" conda_prefix_at)
if(NOT "$ENV{CONDA_PREFIX}" STREQUAL "" AND conda_prefix_at EQUAL 0)
  list(APPEND CMAKE_PREFIX_PATH "$ENV{CONDA_PREFIX}")
  list(APPEND CMAKE_IGNORE_PATH /usr/include /usr/local/include)
endif()

# Flags and include paths for all of our own code.
add_library(convoy_flags INTERFACE)
target_include_directories(convoy_flags INTERFACE "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
target_compile_definitions(convoy_flags INTERFACE _GNU_SOURCE)
set(warnings -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes -Wno-format-truncation
             -Wno-missing-field-initializers)
if(CMAKE_C_COMPILER_ID MATCHES Clang)
  list(APPEND warnings -Wno-unknown-warning-option)
endif()
if(CONVOY_WERROR)
  list(APPEND warnings -Werror)
endif()
target_compile_options(convoy_flags INTERFACE "$<$<COMPILE_LANGUAGE:C>:${warnings}>")
if(CONVOY_SANITIZE)
  set(sanitize -fsanitize=${CONVOY_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_options(convoy_flags INTERFACE "$<$<COMPILE_LANGUAGE:C,CXX>:${sanitize}>")
  target_link_options(convoy_flags INTERFACE -fsanitize=${CONVOY_SANITIZE})
endif()
target_link_libraries(convoy_flags INTERFACE Threads::Threads m ${CMAKE_DL_LIBS})

# Sets VARIABLE to the C files that lie directly in the given folders of src/.
function(convoy_sources variable)
  list(TRANSFORM ARGN REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/src/\\1/*.c" OUTPUT_VARIABLE patterns)
  file(GLOB files CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

convoy_sources(library_sources base graph ops backend backend/reference passes plan exec train comm io models)
add_library(convoy_objects OBJECT ${library_sources})
target_link_libraries(convoy_objects PUBLIC convoy_flags)
set_source_files_properties(src/base/version.c PROPERTIES COMPILE_DEFINITIONS CVY_VERSION="${PROJECT_VERSION}")

add_library(convoy_static STATIC)
add_library(convoy_shared SHARED)
foreach(library convoy_static convoy_shared)
  target_link_libraries(${library} PUBLIC convoy_objects)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME convoy)
endforeach()
set_target_properties(convoy_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

include(cmake/Testing.cmake)

# Each part adds its sources, optional libraries, programs and tests; they are read in name order.
file(GLOB parts CONFIGURE_DEPENDS cmake/parts/*.cmake)
foreach(part ${parts})
  include(${part})
endforeach()
