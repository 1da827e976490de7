#pragma once

#include <gnuradio/attributes.h>

#ifdef gnuradio_fdsic_EXPORTS
#define FDSIC_API __GR_ATTR_EXPORT
#else
#define FDSIC_API __GR_ATTR_IMPORT
#endif
