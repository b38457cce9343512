"""One thin Prefect task for each stage. An engine is imported only when its stage has to run."""
