# The installed tree names no absolute path of its own, so it can be moved. The folder is always lib/, where
# src/base/module.c looks for the modules.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME extras)
install(TARGETS convoy RUNTIME DESTINATION bin COMPONENT runtime)
install(TARGETS convoy_shared LIBRARY DESTINATION lib COMPONENT runtime NAMELINK_COMPONENT development)
install(TARGETS convoy_static ARCHIVE DESTINATION lib COMPONENT development)
install(DIRECTORY ../include/convoy DESTINATION include COMPONENT development)
install(FILES completion.bash DESTINATION share/bash-completion/completions RENAME convoy)
install(FILES ../LICENSE ../README.md DESTINATION share/doc/convoy)
install(DIRECTORY ../docs ../examples DESTINATION share/doc/convoy PATTERN CMakeLists.txt EXCLUDE)

# Libraries outside the system's folders, such as conda's or a cluster module's, stay findable.
foreach(target convoy convoy_shared convoy-openmpi convoy-mpich convoy-cuda)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endforeach()

get_target_property(static_dependencies convoy_objects LINK_LIBRARIES)
list(FILTER static_dependencies INCLUDE REGEX "^/")
list(APPEND static_dependencies -pthread -lm -ldl)
list(JOIN static_dependencies " " static_flags)
foreach(file convoy.pc convoyConfig.cmake)
  configure_file(${file}.in ${file} @ONLY)
endforeach()
include(CMakePackageConfigHelpers)
write_basic_package_version_file(convoyConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/convoy.pc DESTINATION lib/pkgconfig COMPONENT development)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/convoyConfig.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/convoyConfigVersion.cmake
        DESTINATION lib/cmake/convoy COMPONENT development)
