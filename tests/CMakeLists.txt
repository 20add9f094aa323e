find_package(GTest REQUIRED CONFIG)
include(GoogleTest)

add_subdirectory(io)
add_subdirectory(data)
add_subdirectory(labels)
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(net)
add_subdirectory(solver)
add_subdirectory(convert)
add_subdirectory(fuzz)

set(folder ${CMAKE_CURRENT_BINARY_DIR}/with_libraries)
file(WRITE ${folder}/libc.so.6 "not a library")
add_test(NAME Command.LoadsNoLibraryFromTheWorkingFolder COMMAND doppio --version
         WORKING_DIRECTORY ${folder})
