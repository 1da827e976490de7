"""The compiled kernel, which the blocks share."""

from fdsic_core.errors import REBUILD, InstallationError

try:
    from fdsic_core.kernel_python import (  # noqa: F401 (for other modules to take)
        EARLY_TAPS,
        FRAME,
        TAPS,
        Kernel,
        Settings,
        multiply_adds,
        search_delay,
        simd_targets,
        use_simd_target,
    )
except ModuleNotFoundError as error:
    raise InstallationError(
        "the compiled kernel is missing: gr-fdsic was installed without a compiler or the "
        "libraries that it needs, or for another Python. Install g++ python3-dev "
        f"libfftw3-dev libeigen3-dev, then {REBUILD}"
    ) from error
