# The model needs no kernel of its own. This target is here so that an app links the same
# names if a later model does.
include(cmake/wheels.cmake)
find_executorch()
add_library(my_ops_kernels INTERFACE)
add_library(my_ops::kernels ALIAS my_ops_kernels)
target_link_libraries(my_ops_kernels INTERFACE executorch::runtime)
