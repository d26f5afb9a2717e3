"""Single measurements, each run in a fresh process of our or the peers' environment."""
