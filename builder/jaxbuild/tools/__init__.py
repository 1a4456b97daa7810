"""What making and checking both use: the cache, downloads, environments and wheel files."""
