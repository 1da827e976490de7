#include "kernel/fft.h"

#include "kernel/frame.h"
#include <fftw3.h>

#include <atomic>
#include <cstring>
#include <memory>

namespace gr::fdsic::kernel {

namespace {
std::mutex own_mutex;
std::atomic<std::mutex*> planner_mutex = &own_mutex;

// FFTW estimates a frame's transform as 32 × 128. As 64 × 64 the canceller takes a tenth
// less time, and a plan that was measured could differ from run to run. So these are
// FFTW's names for that plan, in each direction. A build that lacks them ignores them.
constexpr char FRAME_PLANS[] = R"(
(fftwf_codelet_t2fv_64_avx 0 #x11bdd #x11bdd #x0 #x21c528b9 #x63c201bc #xa3c09b11 #xc2b338e6)
(fftwf_codelet_n2fv_64_avx 0 #x11bdd #x11bdd #x0 #x27df1dad #x2c21af60 #x212f0751 #x93d6078b)
(fftwf_codelet_t2bv_64_avx 0 #x11bdd #x11bdd #x0 #xb9da9e1a #xb5ad84a3 #xd98a6c23 #x906c1255)
(fftwf_codelet_n2bv_64_avx 0 #x11bdd #x11bdd #x0 #x173bfad6 #xfe0ac75c #x930d4dd6 #x56064877)
))";

void suggest_frame_plans()
{
    const std::unique_ptr<char, decltype(&std::free)> wisdom(
        fftwf_export_wisdom_to_string(), std::free);
    const std::string header(wisdom.get(), std::strcspn(wisdom.get(), "\n"));
    fftwf_import_wisdom_from_string((header + FRAME_PLANS).c_str());
}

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
        const std::lock_guard lock(*planner_mutex.load());
#ifdef FFTW3F_THREADS
        // As gr::fft does. A planner set up otherwise would reject the user's saved
        // wisdom.
        fftwf_init_threads();
        fftwf_plan_with_nthreads(1);
        fftwf_make_planner_thread_safe(); // against users that do not share the mutex
#endif
        if (!plan && in.size() == BINS)
            suggest_frame_plans();
        if (!plan)
            plan = make(in.size(), from, to, DIRECTION, FFTW_ESTIMATE);
    }
    execute(plan, from, to);
}
} // namespace

void share_fft_planner(std::mutex& mutex) { planner_mutex = &mutex; }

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
