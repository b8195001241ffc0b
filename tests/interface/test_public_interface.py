from interface.listing import SNAPSHOT, listing


def test_the_public_interface_is_as_listed():
    advice = "if the change is meant, run: python tests/interface/listing.py"
    assert listing().splitlines() == SNAPSHOT.read_text(encoding="utf-8").splitlines(), advice
