"""What the actor and the critics are made of."""
