"""A pipeline's steps, read into plain operations and folded into the splits of its trees."""
