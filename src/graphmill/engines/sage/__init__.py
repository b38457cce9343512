"""The engine of `train sage`: GraphSAGE on graphs and features that need not fit in memory."""
