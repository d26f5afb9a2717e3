"""The signals that stop a run."""

import signal

# A terminal that closes sends SIGHUP, and SLURM announces a job's end with the others.
NOTICE_SIGNALS = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *NOTICE_SIGNALS)
SIGNAL_SECONDS = 0.2  # a scheduler may signal each process in turn, and us a moment later
