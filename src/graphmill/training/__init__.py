"""What trainers share: the loop, the optimizer, checkpoints and worker processes."""
