"""In-context symbol detection (Kunde et al., arXiv:2311.00226): pilots are the context."""
