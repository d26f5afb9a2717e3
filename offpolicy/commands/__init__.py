"""The command line, one file for each command. Heavy imports wait until a command runs."""
