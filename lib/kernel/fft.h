// FFTs whose sizes are powers of two.
#pragma once

#include "kernel/simd.h"
#include <mutex>
#include <new>

namespace gr::fdsic::kernel {

// FFTW's plans, and the vector loops, need every buffer to be aligned alike.
template <typename T>
struct aligned_allocator : std::allocator<T> {
    static constexpr std::align_val_t ALIGNMENT{ 64 };
    template <typename U>
    struct rebind {
        using other = aligned_allocator<U>;
    };

    T* allocate(size_t count)
    {
        return static_cast<T*>(operator new(count * sizeof(T), ALIGNMENT));
    }
    void deallocate(T* items, size_t) { operator delete(items, ALIGNMENT); }
};
template <typename T>
using aligned_vector = std::vector<T, aligned_allocator<T>>;

using spectrum = aligned_vector<sample>;
using precise_spectrum = aligned_vector<std::complex<double>>;

// `out` is another vector of the same size. No inverse divides by that size.
void forward_fft(const spectrum& in, spectrum& out);
void inverse_fft(const spectrum& in, spectrum& out);
void inverse_fft(const precise_spectrum& in, precise_spectrum& out);

// FFTW has one planner for the process. From now on it is used only under this mutex.
void share_fft_planner(std::mutex& mutex);

} // namespace gr::fdsic::kernel
