"""A model that stays open, and answers for a few ids or for new rows."""
