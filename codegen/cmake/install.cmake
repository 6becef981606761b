# Rules for `cmake --install` and CPack. No installed file names the prefix, so it can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(compiled fusegrad fusegrad_codegen fusegrad_generator_main)
set_target_properties(${compiled} PROPERTIES EXCLUDE_FROM_ALL OFF)
foreach(name IN ITEMS header_only codegen generator_main)
  set_target_properties(fusegrad_${name} PROPERTIES EXPORT_NAME ${name})
endforeach()
install(TARGETS fusegrad_header_only ${compiled} EXPORT fusegrad INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/fusegrad codegen/fusegrad TYPE INCLUDE)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/fusegrad)
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/fusegrad-config.cmake.in package/fusegrad-config.cmake
  INSTALL_DESTINATION ${package} PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(package/fusegrad-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/fusegrad-config.cmake
  ${PROJECT_BINARY_DIR}/package/fusegrad-config-version.cmake DESTINATION ${package})
install(EXPORT fusegrad NAMESPACE fusegrad:: FILE fusegrad-targets.cmake DESTINATION ${package})
# With its sources, from which a cross-compiling project builds the generator for its own machine.
install(DIRECTORY codegen DESTINATION ${package} PATTERN "*.in" EXCLUDE PATTERN install.cmake EXCLUDE)

cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
  OUTPUT_VARIABLE up_to_prefix)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
  OUTPUT_VARIABLE include_folder)
if(ZLIB_FOUND)
  set(zlib_module zlib)
endif()
configure_file(${CMAKE_CURRENT_LIST_DIR}/fusegrad.pc.in package/fusegrad.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/fusegrad.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_PACKAGE_CONTACT "The fusegrad authors")
  set(CPACK_GENERATOR DEB)
  set(CPACK_DEBIAN_PACKAGE_NAME libfusegrad-dev)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "libboost-dev (>= 1.74), libfmt-dev (>= 8), ocl-icd-opencl-dev | opencl-dev, nlohmann-json3-dev, zlib1g-dev")
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "pocl-opencl-icd | opencl-icd, libprotozero-dev")
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_PACKAGE_FILE_NAME fusegrad-${PROJECT_VERSION})
  set(CPACK_VERBATIM_VARIABLES ON)
  string(REGEX REPLACE "[][+.*?()^$|]" "\\\\\\0" root "${PROJECT_SOURCE_DIR}")
  set(CPACK_SOURCE_IGNORE_FILES "^${root}/(build[^/]*|\\.git|\\.[a-z]+_cache)(/|$)" "/__pycache__(/|$)")
  include(CPack)
endif()
