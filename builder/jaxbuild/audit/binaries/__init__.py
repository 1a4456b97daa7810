"""What a native library or program says of itself, in one form for ELF, PE and Mach-O."""
