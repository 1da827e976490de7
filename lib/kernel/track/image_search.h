// Finds an I/Q image that turns too fast for its belief to follow: it is a line in the
// spectrum of the residual times tx.
#pragma once

#include "kernel/track/evidence.h"

namespace gr::fdsic::kernel {

// `image` holds the windowed samples of conj(tx), turning as they are believed to, and
// `response` takes them to the whitened residual. Returns radians a sample to add.
std::optional<double> find_turning_image(const evidence& epoch,
                                         const spectrum& image,
                                         const spectrum& response);

} // namespace gr::fdsic::kernel
