"""What envs that are batched themselves need: their wrappers, their resets and their tensors."""
