"""Registration without a network: linear alignment, discrete search and refinement."""
