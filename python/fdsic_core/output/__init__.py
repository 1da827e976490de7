"""What commands write: the terminal, and files that appear whole or not at all."""
