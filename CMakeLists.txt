cmake_minimum_required(VERSION 3.18)
project(gr-fdsic VERSION 0.3.3 LANGUAGES C CXX)

option(FDSIC_BLOCKS "Build the blocks. pip turns this off where there is no GNU Radio" ON)
option(FDSIC_WERROR "Treat compiler warnings as errors" OFF)
option(FDSIC_PROBE "Build the module through which tests/kernel reaches the C++" OFF)
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
add_compile_options(-Wall -Wextra $<$<BOOL:${FDSIC_WERROR}>:-Werror>)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
if(FDSIC_MISSING) # the wheel then holds what training needs
    return()
endif()

add_subdirectory(lib)

add_compile_definitions(${FDSIC_PYBIND11_DEFINITIONS})
pybind11_add_module(kernel_python NO_EXTRAS
    python/fdsic_core/bindings/bindings.cc
    python/fdsic_core/bindings/delay_search.cc)
target_link_libraries(kernel_python PRIVATE fdsic-kernel)

if(FDSIC_BLOCKS)
    pybind11_add_module(fdsic_python NO_EXTRAS
        python/fdsic/bindings/bindings.cc
        python/fdsic/bindings/dead_threads.cc
        python/fdsic/bindings/usrp_streams.cc)
    target_include_directories(fdsic_python PRIVATE lib)
    target_link_libraries(fdsic_python PRIVATE gnuradio-fdsic)
endif()

if(FDSIC_PROBE)
    pybind11_add_module(probe NO_EXTRAS tests/kernel/probe.cc)
    target_link_libraries(probe PRIVATE fdsic-kernel)
    target_compile_options(probe PRIVATE -O0) # it only passes calls on
endif()

include(cmake/install.cmake)
