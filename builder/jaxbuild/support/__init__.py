"""Small tools that every stage shares."""
