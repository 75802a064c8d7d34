convoy_add_sources(. reference)
add_subdirectory(cpu)
add_subdirectory(cuda)
