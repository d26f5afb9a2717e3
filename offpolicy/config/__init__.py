"""The typed schema, and how files, presets and overrides become a checked config."""
