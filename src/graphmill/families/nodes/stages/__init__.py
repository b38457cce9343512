"""The stages of the jobs on nodes, as tasks. Each imports its engine only when it has to run."""
