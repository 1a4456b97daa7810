"""The stages joined up: building a set, and repacking loose wheels."""
