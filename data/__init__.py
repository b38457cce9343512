"""Small generated samples for the demo."""
