"""Users' files, whatever they are wrapped in, to the stored form that `profile` describes.

archives  unwraps the uploads to plain members, within the `allowance`
contents  picks the members that are data, and so the kind of dataset
arrays    stores arrays: `keys` pairs them, `blocks` streams them, `targets` finds the classes
images    stores images, which `folders` labels
tables    stores tables
"""

from service.datasets.readers.uploads import read, read_samples

__all__ = ["read", "read_samples"]
