#include "kernel/sync/transform.h"

#include "kernel/vectorised.h"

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
    each_pack(0,
              signal.size(),
              [out = product.data(),
               a = signal.data(),
               b = pattern.data(),
               scale = 1.0f / signal.size()](int i) {
                  (pack::at(a, i).times_conj(pack::at(b, i)) * scale).put(out, i);
              });
    return inverse_fft(product);
}

} // namespace gr::fdsic::kernel
