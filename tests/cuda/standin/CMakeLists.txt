# The folder standin/ of the build holds a module that needs no GPU (standin.h), and the programs that are to
# load it. Planning from a description of a device came with cuDNN 9.8.
if(NOT TARGET convoy-cuda)
  return()
endif()
get_target_property(cudnn_version convoy-cuda CUDNN_VERSION)
get_target_property(nccl_version convoy-cuda NCCL_VERSION)
if(cudnn_version VERSION_LESS 9.8 OR NOT nccl_version)
  return()
endif()

enable_language(CXX)
set(standin_folder "${PROJECT_BINARY_DIR}/standin")
file(GLOB standin_sources CONFIGURE_DEPENDS *.c *.cpp)
add_library(convoy_cuda_standin MODULE ${standin_sources})
target_include_directories(convoy_cuda_standin PRIVATE ../..)
target_link_libraries(convoy_cuda_standin PRIVATE convoy_cuda_host)
# A misaligned vector access faults on a GPU, so it must trap here.
target_compile_options(convoy_cuda_standin PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O1;-Wall;-fno-strict-aliasing>"
                       "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=alignment;-fsanitize-undefined-trap-on-error>")
set(wrapped GetVersion Create Destroy SetStream BackendCreateDescriptor BackendDestroyDescriptor BackendSetAttribute
            BackendGetAttribute BackendFinalize BackendExecute)
list(TRANSFORM wrapped PREPEND LINKER:--wrap=cudnn)
target_link_options(convoy_cuda_standin PRIVATE ${wrapped} LINKER:--no-undefined)
set_target_properties(convoy_cuda_standin PROPERTIES OUTPUT_NAME convoy-cuda LIBRARY_OUTPUT_DIRECTORY ${standin_folder}
                                                     CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)

# So that the end-to-end tests can run the command on the stand-ins.
add_custom_target(convoy_standin_command ALL COMMAND ${CMAKE_COMMAND} -E copy_if_different $<TARGET_FILE:convoy>
                                                     ${standin_folder}/convoy)
add_dependencies(convoy_standin_command convoy convoy_cuda_standin)
