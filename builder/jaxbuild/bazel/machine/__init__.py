"""What a build from source needs of the machine, and finding it there."""
