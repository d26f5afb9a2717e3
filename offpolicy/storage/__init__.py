"""What a run keeps on the disk, and the rules for going on from it."""
