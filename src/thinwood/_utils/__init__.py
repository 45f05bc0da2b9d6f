"""Small pieces that every package shares."""
