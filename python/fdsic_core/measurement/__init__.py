"""Power and cancellation, and the protocol that scores a capture."""
