// Runs one FIR over one tile, from stdin to stdout, so that test_kernel.py can check an
// instruction set under emulation.
#include "kernel/filter/fir_bank.h"

#include <cstdio>

using namespace gr::fdsic::kernel;

std::vector<sample> read_samples(size_t count)
{
    std::vector<sample> values(count);
    values.resize(std::fread(values.data(), sizeof(sample), count, stdin));
    return values;
}

int main()
{
    const fir_bank bank(
        { 0, read_samples(fir_bank::BRANCHES), read_samples(fir_bank::LAGS), 0, 1 });
    const std::vector<sample> tx = read_samples(TILE + 2 * MARGIN);
    sample out[TILE];
    bank.add_prediction(&tx[MARGIN], TILE, out);
    std::fwrite(out, sizeof out, 1, stdout);
    std::fputs(simd_targets()[0].c_str(), stderr);
}
