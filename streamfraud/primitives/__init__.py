"""What everything else is built from: kernels, durations, hashes and a hash table."""
