"""Reading, labelling and rewriting wheels, and unpacking source archives."""
