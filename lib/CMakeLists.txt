add_library(gnuradio-fdsic SHARED
    align/aligner.cc
    align/lane.cc
    align/pacer.cc
    align/stream_tags.cc
    align_impl.cc
    alpha_normalizer_impl.cc
    calibration_capture_impl.cc
    stride_decimator_impl.cc
    subtract/status_report.cc
    subtract_impl.cc
    usrp_sinks.cc)

# The maths, which knows nothing of the scheduler.
set(estimator_sources
    kernel/basis/amplifier.cc
    kernel/basis/repetition.cc
    kernel/basis/transmitter.cc
    kernel/basis/tx_spectrum.cc
    kernel/estimator.cc
    kernel/filter/calibrated_filter.cc
    kernel/filter/fir_bank.cc
    kernel/filter/gain_tracker.cc
    kernel/guard/contest.cc
    kernel/guard/loop_watch.cc
    kernel/guard/output_guard.cc
    kernel/guard/supervisor.cc
    kernel/guard/supervisor_choice.cc
    kernel/track/amplifier_tracker.cc
    kernel/track/channel_tracker.cc
    kernel/track/common_motion.cc
    kernel/track/dc_tracker.cc
    kernel/track/echo_profile.cc
    kernel/track/evidence.cc
    kernel/track/gain_steps.cc
    kernel/track/image_search.cc
    kernel/track/moving_convolution.cc
    kernel/track/moving_echoes.cc
    kernel/track/phase_smoother.cc
    kernel/track/residual_noise.cc
    kernel/track/still_channel.cc
    kernel/track/tap_errors.cc
    kernel/track/toeplitz.cc)
add_library(fdsic-kernel OBJECT ${estimator_sources}
    kernel/fft.cc
    kernel/simd.cc
    kernel/window/front_end.cc
    kernel/window/window_cutter.cc
    kernel/worker_pool.cc)
# Their sums and selections are vectorised by the compiler. NaN and Inf still behave.
set_source_files_properties(${estimator_sources} PROPERTIES COMPILE_OPTIONS
    "-fassociative-math;-fno-signed-zeros;-fno-trapping-math")
add_subdirectory(kernel/sync)
target_include_directories(fdsic-kernel PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
find_package(Threads REQUIRED)
target_link_libraries(fdsic-kernel PRIVATE Threads::Threads)
target_link_libraries(fdsic-kernel PUBLIC hwy::hwy gnuradio::gnuradio-fft fftw3f::fftw3f ${FFTW3_DOUBLE})
set_target_properties(fdsic-kernel PROPERTIES POSITION_INDEPENDENT_CODE ON)
# Non-finite samples are handled where they matter, so complex products need no rescue code.
target_compile_options(fdsic-kernel PRIVATE
    -fno-math-errno $<$<CXX_COMPILER_ID:GNU>:-fcx-limited-range -fno-semantic-interposition>)

target_include_directories(gnuradio-fdsic PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(gnuradio-fdsic PUBLIC gnuradio::gnuradio-runtime PRIVATE fdsic-kernel)
set_target_properties(gnuradio-fdsic PROPERTIES DEFINE_SYMBOL gnuradio_fdsic_EXPORTS)

include(CheckLinkerFlag)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
check_linker_flag(CXX "LINKER:--version-script=${exports}" FDSIC_VERSION_SCRIPT)
if(FDSIC_VERSION_SCRIPT)
    target_link_options(gnuradio-fdsic PRIVATE "LINKER:--version-script=${exports}")
    set_target_properties(gnuradio-fdsic PROPERTIES LINK_DEPENDS ${exports})
endif()
