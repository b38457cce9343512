"""The engine of `train gnn`: any message-passing network, built in or the user's, under autograd."""
