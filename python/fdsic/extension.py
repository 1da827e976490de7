"""The compiled blocks."""

from .installation import explain

try:
    from .fdsic_python import (  # noqa: F401 (for other modules to take)
        align,
        alpha_normalizer,
        calibration_capture,
        dead_threads,
        has_room,
        hold_packets,
        identifier_of,
        outlive_usrp_sinks,
        owners,
        parse_commands,
        samples_of,
        stride_decimator,
        subtract,
    )
except ImportError as error:
    raise explain(error) from error
