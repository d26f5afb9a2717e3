"""Finding, building and checking envs, and turning their steps into transitions."""
