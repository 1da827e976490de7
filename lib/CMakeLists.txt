add_library(gnuradio-fdsic SHARED
    align/aligner.cc
    align/pacer.cc
    align/stream_tags.cc
    align_impl.cc
    alpha_normalizer_impl.cc
    calibration_capture_impl.cc
    stride_decimator_impl.cc
    subtract_impl.cc)

# The maths, which knows nothing of the scheduler.
add_library(fdsic-kernel OBJECT
    kernel/channel_tracker.cc
    kernel/front_end.cc
    kernel/simd.cc
    kernel/tracked_filter.cc
    kernel/two_path.cc
    kernel/window_cutter.cc)
add_subdirectory(kernel/sync)
target_include_directories(fdsic-kernel PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(fdsic-kernel PUBLIC hwy::hwy gnuradio::gnuradio-fft fftw3f::fftw3f)
set_target_properties(fdsic-kernel PROPERTIES POSITION_INDEPENDENT_CODE ON)
# Non-finite samples are handled where they matter, so complex products need no rescue code.
target_compile_options(fdsic-kernel PRIVATE
    -fno-math-errno $<$<CXX_COMPILER_ID:GNU>:-fcx-limited-range -fno-semantic-interposition>)

target_include_directories(gnuradio-fdsic PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(gnuradio-fdsic PUBLIC gnuradio::gnuradio-runtime PRIVATE fdsic-kernel)
set_target_properties(gnuradio-fdsic PROPERTIES DEFINE_SYMBOL gnuradio_fdsic_EXPORTS)
