# The shared library for users' programs, what `cmake --install` installs, and the Debian package.

include(CMakePackageConfigHelpers)

# The folders that define the public API go in whole, and bring what they use of the others.
add_library(doppio_shared SHARED)
foreach(folder core plan io net solver detect)
  target_sources(doppio_shared PRIVATE $<TARGET_OBJECTS:doppio_${folder}>)
  target_link_libraries(doppio_shared PRIVATE doppio_${folder})
endforeach()
target_include_directories(doppio_shared INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(doppio_shared INTERFACE cxx_std_20)
target_link_options(doppio_shared PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
set_target_properties(doppio_shared PROPERTIES
  OUTPUT_NAME doppio
  EXPORT_NAME doppio
  LINKER_LANGUAGE CXX
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
add_library(doppio::doppio ALIAS doppio_shared)

# src/core/installation.cpp relies on these folders.
install(TARGETS doppio DESTINATION bin)
install(TARGETS doppio_shared EXPORT doppio DESTINATION lib)
install(DIRECTORY include/doppio DESTINATION include)
install(DIRECTORY models DESTINATION share/doppio)
install(FILES LICENSE DESTINATION share/doc/doppio RENAME copyright)
if(TARGET doppio_cuda)
  # NVIDIA's libraries are found where they were at build time, or in its Python packages.
  set_target_properties(doppio_cuda PROPERTIES
    INSTALL_RPATH "$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cudnn/lib")
  install(TARGETS doppio_cuda DESTINATION lib/doppio)
endif()
foreach(plugin doppio_mpi doppio_nccl)
  if(TARGET ${plugin})
    install(TARGETS ${plugin} DESTINATION lib/doppio)
  endif()
endforeach()

install(EXPORT doppio NAMESPACE doppio:: FILE doppioConfig.cmake DESTINATION lib/cmake/doppio)
write_basic_package_version_file(doppioConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/doppioConfigVersion.cmake DESTINATION lib/cmake/doppio)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Doppio project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Runs and trains Caffe nets, and detects objects")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/DebianDepends.cmake)
include(CPack)
