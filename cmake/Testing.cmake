# Every tests/*/test_*.c is one cmocka program, linked with tests/support/*.c. Parts can give a test more
# sources or libraries through its target, which is named after the file.
if(NOT CONVOY_TESTS)
  return()
endif()
enable_testing()
find_library(CMOCKA_LIBRARY cmocka REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.c)
add_library(convoy_test_support STATIC ${support_sources})
target_include_directories(convoy_test_support PUBLIC tests)
target_compile_definitions(convoy_test_support PUBLIC "CVY_TEST_DATA=\"tests/fixtures\"")
target_link_libraries(convoy_test_support PUBLIC convoy_static ${CMOCKA_LIBRARY})

file(GLOB test_sources CONFIGURE_DEPENDS tests/*/test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE convoy_test_support)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1200)
endforeach()
