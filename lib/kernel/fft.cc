#include "kernel/fft.h"

#include <fftw3.h>
#include <gnuradio/fft/fft.h>

#include <atomic>
#include <mutex>

namespace gr::fdsic::kernel {

namespace {
// gr::fft measures its plans, which takes seconds at these sizes on a new machine, and
// may choose another one in each run. These are estimated, and last as long as the
// process.
template <int DIRECTION, typename Complex, typename Vector, typename Plan>
void transform(const Vector& in,
               Vector& out,
               Plan (*make)(int, Complex*, Complex*, int, unsigned),
               void (*execute)(Plan, Complex*, Complex*))
{
    static std::atomic<Plan> plans[32];
    auto& plan = plans[std::ilogb(in.size())];
    auto* from = reinterpret_cast<Complex*>(const_cast<Vector&>(in).data());
    auto* to = reinterpret_cast<Complex*>(out.data());
    if (!plan) {
        const std::lock_guard lock(gr::fft::planner::mutex());
#ifdef FFTW3F_THREADS
        // As gr::fft does. A planner set up otherwise would reject the user's saved
        // wisdom.
        fftwf_init_threads();
        fftwf_plan_with_nthreads(1);
#endif
        if (!plan)
            plan = make(in.size(), from, to, DIRECTION, FFTW_ESTIMATE);
    }
    execute(plan, from, to);
}
} // namespace

void forward_fft(const spectrum& in, spectrum& out)
{
    transform<FFTW_FORWARD>(in, out, fftwf_plan_dft_1d, fftwf_execute_dft);
}

void inverse_fft(const spectrum& in, spectrum& out)
{
    transform<FFTW_BACKWARD>(in, out, fftwf_plan_dft_1d, fftwf_execute_dft);
}

void inverse_fft(const precise_spectrum& in, precise_spectrum& out)
{
    transform<FFTW_BACKWARD>(in, out, fftw_plan_dft_1d, fftw_execute_dft);
}

} // namespace gr::fdsic::kernel
