# The benchmarks of single kernels. The others are scripts.
add_executable(vector_bench EXCLUDE_FROM_ALL vector_bench.c)
target_link_libraries(vector_bench PRIVATE convoy_static)

if(CONVOY_TESTS)
  add_executable(conv_layers conv_layers.c)
  target_link_libraries(conv_layers PRIVATE convoy_static)
endif()
