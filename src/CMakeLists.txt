# The library. Each folder adds its sources and its optional libraries to convoy_objects.
add_library(convoy_objects OBJECT)
target_link_libraries(convoy_objects PUBLIC convoy_flags)

add_library(convoy_static STATIC)
add_library(convoy_shared SHARED)
foreach(library convoy_static convoy_shared)
  target_link_libraries(${library} PUBLIC convoy_objects)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME convoy)
endforeach()
set_target_properties(convoy_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

# A folder includes only those before it.
foreach(folder base io comm ir ops backend passes plan exec models config weights data job train selftest)
  add_subdirectory(${folder})
endforeach()
