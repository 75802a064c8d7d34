convoy_sources(program_sources cli report tools)
add_executable(convoy ${program_sources})
target_link_libraries(convoy PRIVATE convoy_static)
