# What goes where, for a wheel and for `cmake --install`. Every path is relative to the prefix.

function(fdsic_install_for_companion share)
    install(DIRECTORY grc/ DESTINATION "${share}/gnuradio/grc/blocks" FILES_MATCHING PATTERN *.yml)
    install(DIRECTORY examples/ DESTINATION "${share}/gnuradio/examples/fdsic"
        FILES_MATCHING PATTERN *.grc PATTERN *.py)
endfunction()

if(SKBUILD) # which packs the Python sources itself
    set_target_properties(kernel_python fdsic-kernel PROPERTIES
        INSTALL_RPATH "$ORIGIN" INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS kernel_python fdsic-kernel LIBRARY DESTINATION fdsic_core)
    if(NOT FDSIC_BLOCKS)
        return()
    endif()
    set_target_properties(fdsic_python gnuradio-fdsic PROPERTIES
        INSTALL_RPATH "$ORIGIN;$ORIGIN/../../fdsic_core" INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS fdsic_python gnuradio-fdsic LIBRARY DESTINATION gnuradio/fdsic)
    fdsic_install_for_companion("${SKBUILD_DATA_DIR}/share")
    install(PROGRAMS apps/fd_capture.py apps/fd_loopback.py DESTINATION "${SKBUILD_SCRIPTS_DIR}")
    return()
endif()

# Sets `result` to the way from one install folder to another.
function(fdsic_route result from to)
    get_filename_component(from "${from}" ABSOLUTE BASE_DIR "${CMAKE_INSTALL_PREFIX}")
    get_filename_component(to "${to}" ABSOLUTE BASE_DIR "${CMAKE_INSTALL_PREFIX}")
    file(RELATIVE_PATH route "${from}" "${to}")
    set(${result} "${route}" PARENT_SCOPE)
endfunction()

# The library, for C++ users: find_package(gnuradio-fdsic), gnuradio::gnuradio-fdsic.
set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/gnuradio-fdsic")
set_target_properties(gnuradio-fdsic fdsic-kernel PROPERTIES
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    INSTALL_RPATH "$ORIGIN"
    INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS gnuradio-fdsic fdsic-kernel EXPORT fdsic
    LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(EXPORT fdsic NAMESPACE gnuradio:: FILE gnuradio-fdsicTargets.cmake DESTINATION "${config_dir}")
install(FILES cmake/gnuradio-fdsicConfig.cmake DESTINATION "${config_dir}")
install(DIRECTORY include/ DESTINATION include)

# Python. GR_PYTHON_DIR comes from GNU Radio.
set(package_dir "${GR_PYTHON_DIR}/gnuradio/fdsic")
set(sources_only FILES_MATCHING PATTERN *.py PATTERN *.onnx PATTERN *.toml PATTERN *.json
    PATTERN __pycache__ EXCLUDE PATTERN bindings EXCLUDE)
set(extensions fdsic_python kernel_python)
set(folders "${package_dir}" "${GR_PYTHON_DIR}/fdsic_core")
foreach(extension folder IN ZIP_LISTS extensions folders)
    fdsic_route(to_library "${folder}" "${CMAKE_INSTALL_LIBDIR}")
    set_property(TARGET ${extension} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${to_library}")
    set_target_properties(${extension} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${extension} LIBRARY DESTINATION "${folder}")
endforeach()
install(DIRECTORY python/fdsic/ DESTINATION "${package_dir}" ${sources_only})
install(DIRECTORY python/fdsic_core python/fdsic_train DESTINATION "${GR_PYTHON_DIR}" ${sources_only})

fdsic_route(to_packages "${CMAKE_INSTALL_BINDIR}" "${GR_PYTHON_DIR}")
set(commands fdsic fdsic-train)
set(modules gnuradio.fdsic.cli fdsic_train.cli)
foreach(command module IN ZIP_LISTS commands modules)
    configure_file(cmake/command.py.in commands/${command} @ONLY)
    install(PROGRAMS "${PROJECT_BINARY_DIR}/commands/${command}" TYPE BIN)
endforeach()
install(PROGRAMS apps/fd_capture.py apps/fd_loopback.py TYPE BIN)

fdsic_install_for_companion(share)
install(FILES MANIFEST.yml DESTINATION share/gnuradio/manifests/fdsic
    RENAME MANIFEST-${PROJECT_VERSION}.yml)

# CMake cannot install Python's packages, so it lists them and ends by printing the pip command.
set(requirements "${PROJECT_BINARY_DIR}/requirements.txt")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
execute_process(COMMAND "${PYTHON_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/install/host.py"
    OUTPUT_FILE "${requirements}")
install(FILES "${requirements}" DESTINATION "${package_dir}")
install(CODE "
    get_filename_component(package [[${package_dir}]] ABSOLUTE BASE_DIR \"\${CMAKE_INSTALL_PREFIX}\")
    set(package \"\$ENV{DESTDIR}\${package}\")
    set(ENV{PYTHONPATH} \"\${package}/../..\")
    execute_process(COMMAND [[${PYTHON_EXECUTABLE}]] -B -P \"\${package}/installation.py\")")
