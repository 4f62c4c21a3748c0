"""Times tensmith beside its peers. Run it as `make bench`; it is no test, and CI leaves it out."""
