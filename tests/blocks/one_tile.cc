// Runs one FIR over one tile, from stdin to stdout, so that test_kernel.py can check an
// instruction set under emulation.
#include "kernel/simd.h"

#include <cstdio>
#include <hwy/highway.h>

using namespace gr::fdsic::kernel;

int main()
{
    static struct {
        std::array<sample, BRANCHES> mix;
        sample taps[LAGS], dc, tx[SPAN], rx[TILE];
    } in;
    if (std::fread(&in, sizeof in, 1, stdin) != 1)
        return 1;
    fir f{ in.mix, {} };
    for (int i = 0; i < LAGS; i++)
        f.taps.push_back({ i - MAX_LAG, in.taps[i] });

    static workspace w;
    sample out[TILE];
    predict(in.tx, { 1, 0 }, {}, { f }, false, w);
    for (int i = 0; i < TILE; i++)
        out[i] = in.rx[i] - in.dc -
                 sample(w.prediction.re[MARGIN + i], w.prediction.im[MARGIN + i]);
    std::fwrite(out, sizeof out, 1, stdout);
    std::fputs(hwy::TargetName(HWY_STATIC_TARGET), stderr);
}
