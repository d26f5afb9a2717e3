"""The maths of an update: targets, values, added terms and the temperature."""
