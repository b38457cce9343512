"""What trainers share: the loop, the optimizer and checkpoints."""
