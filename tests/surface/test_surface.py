"""A program that was written against a release keeps working, so names are only ever added."""

import pytest

from tests.surface.listing import pinned, surface


@pytest.fixture(scope="module")
def names():
    return surface()


def test_no_pinned_name_is_gone(names):
    assert sorted(pinned() - names) == []


def test_every_new_name_is_pinned(names):
    assert sorted(names - pinned()) == [], "If these are meant: python -m tests.surface.listing"
