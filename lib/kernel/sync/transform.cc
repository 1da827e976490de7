#include "kernel/sync/transform.h"

#include "kernel/sync/vector_loops.h"
#include <fftw3.h>
#include <gnuradio/fft/fft.h>

#include <algorithm>
#include <atomic>
#include <mutex>

namespace gr::fdsic::kernel {

namespace {
fftwf_complex* as_fftw(const spectrum& samples)
{
    return reinterpret_cast<fftwf_complex*>(const_cast<sample*>(samples.data()));
}

// gr::fft measures its plans, which takes seconds at these sizes on a new machine, and
// may choose another one in each run. These are estimated, and last as long as the
// process.
spectrum transform(const spectrum& in, int direction)
{
    static std::atomic<fftwf_plan> plans[2][32];
    auto& plan = plans[direction == FFTW_FORWARD][std::ilogb(in.size())];
    spectrum out(in.size());
    if (!plan) {
        const std::lock_guard lock(gr::fft::planner::mutex());
#ifdef FFTW3F_THREADS
        // As gr::fft does. A planner set up otherwise would reject the user's saved
        // wisdom.
        fftwf_init_threads();
        fftwf_plan_with_nthreads(1);
#endif
        if (!plan)
            plan = fftwf_plan_dft_1d(
                in.size(), as_fftw(in), as_fftw(out), direction, FFTW_ESTIMATE);
    }
    fftwf_execute_dft(plan, as_fftw(in), as_fftw(out));
    return out;
}
} // namespace

int transform_size(int at_least)
{
    int size = 1024;
    while (size < at_least)
        size *= 2;
    return size;
}

spectrum forward_fft(const sample* samples, int count, int size)
{
    spectrum padded(size);
    std::copy_n(samples, count, padded.begin());
    return transform(padded, FFTW_FORWARD);
}

spectrum inverse_fft(const spectrum& bins) { return transform(bins, FFTW_BACKWARD); }

spectrum cross_correlate(const spectrum& signal, const spectrum& pattern)
{
    spectrum product(signal.size());
    multiply(signal.data(),
             pattern.data(),
             true,
             1.0f / signal.size(),
             product.data(),
             signal.size());
    return inverse_fft(product);
}

} // namespace gr::fdsic::kernel
