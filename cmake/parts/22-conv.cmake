# Our own convolutions. Only the division of work is the same for every variant.
convoy_sources(conv_templates backend/cpu/conv)
list(FILTER conv_templates EXCLUDE REGEX "/grid\\.c$")
convoy_isa_sources(${conv_templates})
target_sources(convoy_objects PRIVATE src/backend/cpu/conv/grid.c)
if(CONVOY_SANITIZE)
  target_compile_definitions(convoy_objects PRIVATE CVY_SANITIZED)
endif()

if(CONVOY_TESTS)
  add_executable(conv_layers bench/conv_layers.c)
  target_link_libraries(conv_layers PRIVATE convoy_static)
endif()
