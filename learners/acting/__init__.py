"""The policy, and the copies of it that act outside the learner."""
