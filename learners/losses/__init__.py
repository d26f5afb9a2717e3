"""The maths of an update: targets, values, distributions and the temperature."""
