convoy_sources(sources .)
target_sources(convoy PRIVATE ${sources})
