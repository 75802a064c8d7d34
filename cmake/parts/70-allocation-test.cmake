if(CONVOY_TESTS)
  target_link_options(test_step_allocates_nothing PRIVATE
                      LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,--wrap=aligned_alloc,--wrap=mmap)
endif()
