"""Small runs of each engine from arrays, whose figures a GPU must share with the CPU."""
