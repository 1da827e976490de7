#pragma once
#include <cstdio>
#include <cstdlib>
#include <string>
inline double tune_(int i, double d)
{
    const char* s = getenv(("T" + std::to_string(i)).c_str());
    return s ? atof(s) : d;
}
#define T(i, d)                                                                          \
    ([] {                                                                                \
        static const double v = tune_(i, d);                                             \
        return v;                                                                        \
    }())
#define LOG(...)                                                                         \
    do {                                                                                 \
        if (T(99, 0))                                                                    \
            fprintf(stderr, __VA_ARGS__);                                                \
    } while (0)
