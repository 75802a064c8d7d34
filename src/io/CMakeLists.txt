convoy_add_sources(.)
convoy_optional_library(ZLIB zlib.h z inflateReset)
