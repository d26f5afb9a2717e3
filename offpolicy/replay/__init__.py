"""The packed replay ring, its samplers and files, and the rollout ring."""
