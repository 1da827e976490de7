target_sources(fdsic-kernel PRIVATE
    band_edge.cc
    burst_fit.cc
    burst_follower.cc
    burst_search.cc
    burst_timer.cc
    delay_search.cc
    delay_tracker.cc
    delay_tracker_search.cc
    loss_detector.cc
    match.cc
    receiver_paths.cc
    reference_path.cc
    resampler.cc
    stream_pair.cc
    transform.cc
    tx_timeline.cc
    vector_loops.cc)
