"""The jobs that train models of nodes, and the job that quantizes their features."""
