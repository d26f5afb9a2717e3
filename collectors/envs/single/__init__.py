"""What envs that are not batched need: their checks, repeats, pictures and trials."""
