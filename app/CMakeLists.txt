# The program. It uses the public API, src/base and src/io alone, and a folder includes only those before it.
add_executable(convoy)
target_include_directories(convoy PRIVATE .)
target_link_libraries(convoy PRIVATE convoy_static)

foreach(folder records verdict report frame suites jobscript compat commands)
  add_subdirectory(${folder})
endforeach()
