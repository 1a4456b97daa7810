"""A set of wheels as users hold it: its report, its folder and its install line."""
