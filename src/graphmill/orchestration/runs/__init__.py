"""Starting, watching, labelling and closing the Prefect runs of jobs."""
