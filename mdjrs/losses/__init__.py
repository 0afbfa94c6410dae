"""Losses that stand on their own: similarities, regularisers and adversarial terms."""
