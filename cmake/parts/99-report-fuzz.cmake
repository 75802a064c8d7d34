# Reports belong to the program, so their fuzz target does not get them from the library.
if(TARGET fuzz_records)
  convoy_sources(report_sources report)
  target_sources(fuzz_records PRIVATE ${report_sources})
endif()
