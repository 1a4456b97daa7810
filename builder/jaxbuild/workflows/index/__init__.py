"""The static package index. Its state is one JSON record a set; every page derives from those."""
