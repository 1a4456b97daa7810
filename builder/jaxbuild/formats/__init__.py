"""The data that jaxbuild reads and stores, with the migrations of older files."""
