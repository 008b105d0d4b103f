"""The reader for archives of images in class folders."""
