"""`patch new`: unpack a release to edit, then turn the edits into a patch."""
