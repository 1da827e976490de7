// What is done to a window on its way to the model. Each stage returns the fields that it
// adds or changes, and throws std::invalid_argument for a bad window.
#pragma once

#include "kernel/message.h"

namespace gr::fdsic::kernel {

// The stride and the examples. A `bandwidth` of 0 is measured from tx.
fields pick_examples(const fields& window, double bandwidth);
// rx divided by α̂, and α̂.
fields remove_alpha(const fields& window);

} // namespace gr::fdsic::kernel
