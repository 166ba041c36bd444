"""`amp demo`: two sample agents find a meeting slot, and neither shows the other its calendar."""
