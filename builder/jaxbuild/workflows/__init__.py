"""What each command does, with nothing parsed or printed."""
