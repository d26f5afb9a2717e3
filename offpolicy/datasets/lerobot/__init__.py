"""LeRobot's datasets, in the versions 2.1 and 3.0, without LeRobot itself."""
