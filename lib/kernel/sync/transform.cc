#include "kernel/sync/transform.h"

#include "kernel/sync/vector_loops.h"
#include <algorithm>

namespace gr::fdsic::kernel {

int transform_size(int at_least)
{
    int size = 1024;
    while (size < at_least)
        size *= 2;
    return size;
}

spectrum forward_fft(const sample* samples, int count, int size)
{
    spectrum padded(size), bins(size);
    std::copy_n(samples, count, padded.begin());
    forward_fft(padded, bins);
    return bins;
}

spectrum inverse_fft(const spectrum& bins)
{
    spectrum samples(bins.size());
    inverse_fft(bins, samples);
    return samples;
}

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
