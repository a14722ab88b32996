"""Image files, video, and the conversion of a call's inputs into sources."""
