"""A job's report: one list of sections, as a page of its own and as Markdown for Prefect's UI."""
