# Input from other processes: ZeroMQ, and the producers of --fake-location.
option(CONVOY_ZMQ "Send and receive batches with libzmq" ON)

convoy_sources(stream_sources data/stream)
if(CONVOY_ZMQ)
  find_path(ZMQ_INCLUDE_DIR zmq.h)
  find_library(ZMQ_LIBRARY zmq)
endif()
if(CONVOY_ZMQ AND ZMQ_INCLUDE_DIR AND ZMQ_LIBRARY)
  set(convoy_has_zmq ON)
  list(FILTER stream_sources EXCLUDE REGEX "/socket_missing\\.c$")
  target_include_directories(convoy_objects SYSTEM PUBLIC ${ZMQ_INCLUDE_DIR})
  target_link_libraries(convoy_objects PUBLIC ${ZMQ_LIBRARY})
  target_compile_definitions(convoy_objects PUBLIC CVY_HAVE_ZMQ)
else()
  list(FILTER stream_sources EXCLUDE REGEX "/socket_zmq\\.c$")
endif()
target_sources(convoy_objects PRIVATE ${stream_sources})

# The Python producer travels inside the library, as a list of its bytes.
set(producer_script "${PROJECT_SOURCE_DIR}/src/data/stream/fake_producer.py")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${producer_script}")
file(READ "${producer_script}" producer_bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," producer_bytes "${producer_bytes}")
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/stream/fake_producer.inc" CONTENT "${producer_bytes}0\n")
set_source_files_properties(src/data/stream/python_source.c PROPERTIES INCLUDE_DIRECTORIES
                            "${PROJECT_BINARY_DIR}/stream")
