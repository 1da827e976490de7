# Finds GNU Radio and the rest, and matches the pybind11 that GNU Radio was built with.

function(fdsic_require package debian conda)
    if(${package}_FOUND)
        return()
    endif()
    string(CONCAT advice "${package} was not found. Install it (Debian or Ubuntu: apt install "
        "${debian}; conda-forge: ${conda}), or add its prefix to CMAKE_PREFIX_PATH.")
    if(FDSIC_BLOCKS)
        message(FATAL_ERROR "${advice}")
    endif()
    message(WARNING "${advice} Until then nothing is compiled, and only training works.")
    set(FDSIC_MISSING ON PARENT_SCOPE)
endfunction()

if(NOT FDSIC_BLOCKS AND NOT SKBUILD)
    message(FATAL_ERROR "To install without GNU Radio, use pip.")
endif()
if(NOT PYTHON_EXECUTABLE AND EXISTS "$ENV{VIRTUAL_ENV}/bin/python" AND DEFINED ENV{VIRTUAL_ENV})
    set(PYTHON_EXECUTABLE "$ENV{VIRTUAL_ENV}/bin/python" CACHE FILEPATH "Python interpreter")
endif()

find_path(FFTW3_HEADERS fftw3.h)
foreach(name fftw3 fftw3f fftw3f_threads)
    find_library(FFTW3_${name} ${name} HINTS ${FFTW3_HEADERS}/../lib)
endforeach()
if(FFTW3_HEADERS AND FFTW3_fftw3 AND FFTW3_fftw3f)
    set(FFTW3_FOUND ON)
    add_library(fdsic-fftw INTERFACE IMPORTED)
    target_include_directories(fdsic-fftw INTERFACE ${FFTW3_HEADERS})
    target_link_libraries(fdsic-fftw INTERFACE ${FFTW3_fftw3} ${FFTW3_fftw3f})
    if(FFTW3_fftw3f_threads)
        target_link_libraries(fdsic-fftw INTERFACE ${FFTW3_fftw3f_threads})
        target_compile_definitions(fdsic-fftw INTERFACE FFTW3F_THREADS)
    endif()
endif()
fdsic_require(FFTW3 libfftw3-dev fftw)
find_package(Eigen3 NO_MODULE)
fdsic_require(Eigen3 libeigen3-dev eigen)

if(NOT FDSIC_BLOCKS)
    find_package(Python COMPONENTS Interpreter Development.Module)
    fdsic_require(Python python3-dev python)
    if(NOT FDSIC_MISSING)
        # The one that pip has fetched. The system's may be too old for NumPy 2.
        execute_process(COMMAND "${Python_EXECUTABLE}" -m pybind11 --cmakedir
            OUTPUT_VARIABLE fetched OUTPUT_STRIP_TRAILING_WHITESPACE)
        find_package(pybind11 2.12 CONFIG REQUIRED HINTS "${fetched}")
    endif()
    return()
endif()

set(chosen_python "${PYTHON_EXECUTABLE}")
find_package(Gnuradio 3.10 COMPONENTS fft)
fdsic_require(Gnuradio gnuradio-dev "gnuradio-core libboost-devel")
if(chosen_python) # Debian's GNU Radio sets its own
    set(PYTHON_EXECUTABLE "${chosen_python}")
endif()

# Modules share pybind11 types only when they agree on this key, which is a string in each binary.
# conda-forge builds GNU Radio with the compiler's part of it left empty, and Debian does not.
get_target_property(gnuradio_headers gnuradio::gnuradio-runtime INTERFACE_INCLUDE_DIRECTORIES)
list(GET gnuradio_headers 0 gnuradio_headers)
get_filename_component(gnuradio_prefix "${gnuradio_headers}" DIRECTORY)
file(GLOB gnuradio_bindings "${gnuradio_prefix}/lib*/python3*/*-packages/gnuradio/gr/gr_python*.so")
set(gnuradio_key "")
if(gnuradio_bindings)
    list(GET gnuradio_bindings 0 gnuradio_bindings)
    file(STRINGS "${gnuradio_bindings}" gnuradio_key REGEX "^__pybind11_internals_v" LIMIT_COUNT 1)
    message(STATUS "GNU Radio's pybind11 key: ${gnuradio_key}")
endif()
if(gnuradio_key MATCHES "^__pybind11_internals_v[0-9]+__$")
    set(FDSIC_PYBIND11_DEFINITIONS
        PYBIND11_COMPILER_TYPE="" PYBIND11_STDLIB="" PYBIND11_BUILD_ABI="")
endif()

# The one beside GNU Radio comes before any that pip has installed.
find_package(pybind11 CONFIG QUIET PATHS "${gnuradio_prefix}" NO_DEFAULT_PATH)
if(NOT pybind11_FOUND)
    find_package(pybind11 CONFIG)
endif()
fdsic_require(pybind11 pybind11-dev pybind11)
