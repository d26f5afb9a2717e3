"""Many runs at once: sweeps, and reports over their results."""
