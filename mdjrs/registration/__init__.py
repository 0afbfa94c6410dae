"""Two scans in, a transform out: features to match, and steps that match them."""
