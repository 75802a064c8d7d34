convoy_add_sources(.)
convoy_optional_library(ZLIB zlib.h z inflateReset)
convoy_optional_library(CSV csv.h csv csv_parse)
convoy_optional_library(ZIP zip.h zip zip_fdopen)

# One function of GStreamer's stable interface, which text.c declares: its headers would bring those of OpenGL,
# X and Wayland.
option(CONVOY_GSTTAG "Use libgsttag if it is found" ON)
find_library(CONVOY_GSTTAG_LIBRARY libgsttag-1.0.so.0)
if(CONVOY_GSTTAG AND CONVOY_GSTTAG_LIBRARY)
  target_compile_definitions(convoy_objects PUBLIC CVY_HAVE_GSTTAG)
  target_link_libraries(convoy_objects PUBLIC "${CONVOY_GSTTAG_LIBRARY}")
endif()
