"""Choosing a set's releases and wheels, planning it, and the routes that make each wheel."""
