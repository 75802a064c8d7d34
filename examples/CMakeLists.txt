# The tests run the examples, which link as a user's program would.
add_executable(custom_network custom_network.c)
target_link_libraries(custom_network PRIVATE convoy_shared)
if(CONVOY_HAVE_ZMQ)
  add_executable(zmq_producer zmq_producer.c)
  target_include_directories(zmq_producer SYSTEM PRIVATE ${CONVOY_ZMQ_INCLUDE})
  target_link_libraries(zmq_producer PRIVATE convoy_flags ${CONVOY_ZMQ_LIBRARY})
endif()
