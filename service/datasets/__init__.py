"""Users' files, read once into a clean stored form."""
