"""What runs on the machine under test. Every kit has a copy of this folder.

It imports only the standard library of Python 3.8, and support/errors.py.
"""
