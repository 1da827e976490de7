include(CheckLinkerFlag)
function(fdsic_export_only target map)
    set(map ${CMAKE_CURRENT_SOURCE_DIR}/${map})
    set(flags "LINKER:--version-script=${map},-Bsymbolic-functions")
    check_linker_flag(CXX "${flags}" FDSIC_VERSION_SCRIPT)
    if(FDSIC_VERSION_SCRIPT)
        target_link_options(${target} PRIVATE "${flags}")
        set_target_properties(${target} PROPERTIES LINK_DEPENDS ${map})
    endif()
endfunction()

# All that is done to the samples. It knows nothing of the scheduler or of GNU Radio.
set(estimator_sources
    kernel/basis/amplifier.cc
    kernel/basis/look_ahead.cc
    kernel/basis/repetition.cc
    kernel/basis/sent_signal.cc
    kernel/basis/transmitter.cc
    kernel/basis/tx_level.cc
    kernel/estimator.cc
    kernel/filter/calibrated_filter.cc
    kernel/filter/echo_bank.cc
    kernel/guard/jumps.cc
    kernel/guard/local_taps.cc
    kernel/guard/loop_watch.cc
    kernel/guard/output_guard.cc
    kernel/guard/relay_guard.cc
    kernel/guard/steady_turn.cc
    kernel/guard/supervisor.cc
    kernel/receiver.cc
    kernel/receiver_handover.cc
    kernel/spectra.cc
    kernel/track/amplifier_belief.cc
    kernel/track/carrier_leakage.cc
    kernel/track/channel.cc
    kernel/track/channel_prediction.cc
    kernel/track/dc_removal.cc
    kernel/track/dc_tracker.cc
    kernel/track/echo_profile.cc
    kernel/track/echo_shape.cc
    kernel/track/evidence.cc
    kernel/track/gains.cc
    kernel/track/line_search.cc
    kernel/track/innovation.cc
    kernel/track/learner.cc
    kernel/track/local_gains.cc
    kernel/track/normal_equations.cc
    kernel/track/phase_noise.cc
    kernel/track/phase_smoother.cc
    kernel/track/sparse_solve.cc
    kernel/track/still_taps.cc
    kernel/track/tx_bands.cc)
add_library(fdsic-kernel SHARED ${estimator_sources}
    kernel/align/aligner.cc
    kernel/align/lane.cc
    kernel/align/tag_reader.cc
    kernel/canceller.cc
    kernel/fft.cc
    kernel/filter/fir_bank.cc
    kernel/settings.cc
    kernel/simd.cc
    kernel/subtract/status_report.cc
    kernel/subtract/subtractor.cc
    kernel/window/capture.cc
    kernel/window/front_end.cc
    kernel/window/stages.cc
    kernel/window/window_cutter.cc
    kernel/worker_pool.cc)
# Their sums and selections are vectorised by the compiler. NaN and Inf still behave.
set_source_files_properties(${estimator_sources} PROPERTIES COMPILE_OPTIONS
    "-fassociative-math;-fno-signed-zeros;-fno-trapping-math;$<$<CXX_COMPILER_ID:GNU>:-fvariable-expansion-in-unroller>")
add_subdirectory(kernel/sync)
target_include_directories(fdsic-kernel PUBLIC
    "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR};${PROJECT_SOURCE_DIR}/include>")
find_package(Threads REQUIRED)
target_link_libraries(fdsic-kernel PUBLIC "$<BUILD_INTERFACE:Eigen3::Eigen>"
    PRIVATE Threads::Threads fdsic-fftw)
fdsic_export_only(fdsic-kernel kernel/exports.map)
# No vector is passed to a function that is compiled for another instruction set.
target_compile_options(fdsic-kernel PUBLIC -Wno-psabi)
# GCC 12 warns falsely of Eigen's views, which copy their vectors of indices.
target_compile_options(fdsic-kernel PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-free-nonheap-object>)
# Non-finite samples are handled where they matter, so complex products need no rescue code.
target_compile_options(fdsic-kernel PRIVATE
    -fno-math-errno $<$<CXX_COMPILER_ID:GNU>:-fcx-limited-range -fno-semantic-interposition>)

if(NOT FDSIC_BLOCKS)
    return()
endif()
add_library(gnuradio-fdsic SHARED
    align_impl.cc
    alpha_normalizer_impl.cc
    calibration_capture_impl.cc
    messages.cc
    pacer.cc
    stride_decimator_impl.cc
    subtract_impl.cc
    usrp_sinks.cc)
target_include_directories(gnuradio-fdsic PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(gnuradio-fdsic PUBLIC gnuradio::gnuradio-runtime
    PRIVATE fdsic-kernel gnuradio::gnuradio-fft)
set_target_properties(gnuradio-fdsic PROPERTIES DEFINE_SYMBOL gnuradio_fdsic_EXPORTS)
fdsic_export_only(gnuradio-fdsic exports.map)
