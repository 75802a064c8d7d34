# Every */test_*.c is one cmocka program, linked with support/*.c. Its target is named after the file.
find_library(CMOCKA_LIBRARY cmocka REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(convoy_test_support STATIC ${support_sources})
target_include_directories(convoy_test_support PUBLIC .)
target_compile_definitions(convoy_test_support PUBLIC "CVY_TEST_DATA=\"tests/fixtures\"")
target_link_libraries(convoy_test_support PUBLIC convoy_static ${CMOCKA_LIBRARY})

file(GLOB test_sources CONFIGURE_DEPENDS */test_*.c plan/*/test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE convoy_test_support)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1200)
endforeach()

target_link_options(test_step_allocates_nothing PRIVATE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,--wrap=aligned_alloc,--wrap=mmap)

add_executable(rank_probe comm/rank_probe.c)
target_link_libraries(rank_probe PRIVATE convoy_static)

add_subdirectory(cuda)
